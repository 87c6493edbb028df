"""On generated configurations, archpin takes each package from where the real pip or uv does, or refuses."""

import json
import random
import re
import sys
from pathlib import Path

import pytest

from archpin import toml
from tests.support.running import UV, spawn
from tests.support.server import Index
from tests.support.wheels import project, wheel

#: The versions on the first index and on the second.
SHELVES = {"low": ("1", "9"), "high": ("9", "1"), "same": ("1", "1"), "first": ("1", ""), "second": ("", "1")}


@pytest.fixture
def pair(corp, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    servers = Index(), Index()
    for name, versions in SHELVES.items():
        for server, version in zip(servers, versions, strict=True):
            if version:
                server.add(wheel(name, version))
    yield [server.simple for server in servers]
    for server in servers:
        server.stop()


def write(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n")


def some(chance, choices, odds=0.3):
    return chance.sample(choices, len(choices))[: sum(chance.random() < odds for _ in choices)]


def for_pip(chance, url, names, monkeypatch):
    # The weakest setting always names an index, so that neither tool turns to PyPI.
    sections = [f"[global]\nindex-url = {url()}", *some(chance, [f"extra-index-url = {url()}"])]
    write(
        "pip.conf",
        [*sections, "[install]", *some(chance, [f"index-url = {url()}", f"extra-index-url = {url()}"])],
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    for name in some(chance, ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"]):
        monkeypatch.setenv(name, url())

    def options():
        return some(chance, [f"-i {url()}", f"--extra-index-url {url()}", f"--extra-index={url()}"], 0.2)

    inner, limits = options(), options()
    write("inner.txt", inner)
    write("limits.txt", limits)
    lines = [*options(), "-r inner.txt", *some(chance, ["-c limits.txt"]), *names]
    chance.shuffle(lines)
    write("r.txt", lines)
    # Between a flag and a line that both name the main index, the tools differ, and archpin sides with uv.
    in_file = any(line.startswith("-i") for line in (*lines, *inner, *limits))
    flags = some(chance, [["--extra-index-url", url()], *([] if in_file else [["-i", url()]])])
    return ["-r", "r.txt", *(word for flag in flags for word in flag)]


def for_uv(chance, url, names, monkeypatch):
    def tables(prefix):
        keys = [
            f'index-url = "{url()}"',
            f'extra-index-url = ["{url()}"]',
            f'index-strategy = "{strategy()}"',
        ]
        kinds = ["", "default = true", "explicit = true"]
        listed = [
            f'[[{prefix}index]]\nname = "{name}"\nurl = "{url()}"\n{chance.choice(kinds)}'
            for name in some(chance, ["a", "b"], 0.25)
        ]
        return [*some(chance, keys, 0.15), *listed]

    def strategy():
        return chance.choice(["first-index", "unsafe-first-match", "unsafe-best-match"])

    write("../system/uv/uv.toml", [f'index-url = "{url()}"'])
    write(
        "../user/uv/uv.toml",
        [
            *tables(""),
            "[pip]",
            *some(chance, [f'index-url = "{url()}"', f'extra-index-url = ["{url()}"]'], 0.15),
        ],
    )
    variables = {
        "UV_DEFAULT_INDEX": url(),
        "UV_INDEX": chance.choice(["", "a=", "own="]) + url(),
        "UV_EXTRA_INDEX_URL": url(),
        "UV_INDEX_URL": url(),
    }
    for name in some(chance, list(variables), 0.15):
        monkeypatch.setenv(name, variables[name])

    def sources():
        ties = [f'{name} = {{ index = "own" }}' for name in some(chance, names, 0.35)]
        return ["[tool.uv.sources]", *ties]

    own = f'[[tool.uv.index]]\nname = "own"\nurl = "{url()}"\nexplicit = true'
    in_member = [own] * (chance.random() < 0.3)
    project("packages/lib", "lib", "1", names[1:], "\n".join([*sources(), *in_member]))
    root = [
        "[tool.uv]",
        *tables("tool.uv."),
        own,
        '[tool.uv.workspace]\nmembers = ["packages/*"]',
        *sources(),
        "lib = { workspace = true }",
    ]
    project(".", "app", "1", [names[0], "lib"], "\n".join(root))
    write("r.txt", [*some(chance, [f"-i {url()}", f"--extra-index-url {url()}"]), *names])
    asked = chance.choice([["-r", "r.txt"], ["-r", "pyproject.toml"], ["-e", "."], ["-e", "packages/lib"]])
    return asked + ["--extra-index-url", url()] * (chance.random() < 0.15)


def real(tool, arguments):
    if tool == "pip":
        ran = spawn(
            sys.executable, "-m", "pip", "install", "--dry-run", "-I", "-q", "--report", "-", *arguments
        )
        return None if ran.code else {item["download_info"]["url"] for item in json.loads(ran.out)["install"]}
    editable = arguments[0] == "-e"
    write("e.txt", [" ".join(arguments[:2])])
    ran = spawn(
        UV[0],
        "pip",
        "compile",
        "--format",
        "pylock.toml",
        "--python",
        sys.executable,
        "e.txt" if editable else arguments[1],
        *arguments[2:],
    )
    assert not ran.code or re.search("No solution|onflicting|ultiple|more than one", ran.err), ran.err
    return (
        None
        if ran.code
        else {each["wheels"][0]["url"] for each in toml.loads(ran.out)["packages"] if "wheels" in each}
    )


def cases(tool, quick, all_):
    return [pytest.param(tool, seed, marks=[pytest.mark.thorough] * (seed >= quick)) for seed in range(all_)]


@pytest.mark.parametrize(("tool", "seed"), [*cases("pip", 0, 60), *cases("uv", 4, 200)])
def test_archpin_agrees_with_the_real_tool(archpin, pair, monkeypatch, tool, seed):
    chance = random.Random(seed)
    names = chance.sample(["low", "high", "same"], 3) + some(chance, ["first", "second"], 0.15)
    arguments = {"pip": for_pip, "uv": for_uv}[tool](chance, lambda: chance.choice(pair), names, monkeypatch)
    expected, ran = real(tool, arguments), archpin("resolve --format json", *arguments)
    if expected is None:  # Only a package that one index lacks, or ties that contradict, give cause for that.
        assert len(names) > 3 or tool == "uv"
        assert ran.code in (0, 2, 3), ran.text
    else:
        assert ran.code == 0, ran.text
        assert {each["url"] for each in ran.json["packages"] if each["url"].startswith("http")} == expected
