"""The manual's commands run, and its links lead somewhere."""

import json
import re
import shlex
from functools import partial
from pathlib import Path

import pytest

import archpin as api
from tests.support.running import Venv

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"^(?:\$ |RUN )?archpin (.*)", re.MULTILINE)
#: The stand-in torch cannot train.
WITHOUT_TRAINING = {"install": ["--no-validate"], "check": ["--static"]}


def blocks(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    return [
        shlex.split(line, comments=True)
        for block in blocks(page, "sh|console|dockerfile")
        for line in COMMAND.findall(block)
    ]


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_documented_commands_run(page, archpin, vendors, monkeypatch):
    env = Venv(Path(".venv").absolute())
    monkeypatch.setenv("VIRTUAL_ENV", str(env))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    Path("requirements.txt").write_text("torch>=2.5\njax\n")
    Path("pyproject.toml").write_text('[project]\nname = "demo"\ndependencies = ["torch"]\n')
    Path("nodes.json").write_text(
        json.dumps({"gpus": [{"name": "V100", "capability": "7.0"}], "driver": "535"})
    )
    if page.name == "README.md":  # It speaks to someone who has the GPU.
        monkeypatch.setenv("ARCHPIN_GPU", "P100")
    for words in commands(page):
        ran = archpin("", *words, *WITHOUT_TRAINING.get(words[0], []))
        assert ran.code == 0, (words, ran.text)


def test_the_guides_repair_runs(archpin, vendors, monkeypatch):
    env = Venv(Path(".venv").absolute())
    monkeypatch.setenv("VIRTUAL_ENV", str(env))
    monkeypatch.setenv("ARCHPIN_GPU", "P100")
    env.put(vendors, "torch==2.10.0")
    env.uv("uninstall", "triton")
    (block,) = (each for each in blocks(ROOT / "docs/guide.md", "text") if "archpin check" in each)
    lines = (shlex.split(line, comments=True) for line in COMMAND.findall(block))
    assert [archpin("", *words, "--static").code for words in lines] == [1, 1, 0]


def test_the_api_example_runs(monkeypatch, capsys):
    env = Venv(Path(".venv").absolute())
    monkeypatch.setattr(api, "install", partial(api.install, validate=False))
    (example,) = blocks(ROOT / "docs/api.md", "python")
    exec(example)
    assert env.versions["torch"] == "2.7.1"
    assert "('torch', '2.7.1')" in capsys.readouterr().out


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower(), (
                page.name,
                anchor,
            )
