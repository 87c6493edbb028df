"""Each setting of pip and uv is followed, has no bearing, or is refused by name."""

import re
import sys
from pathlib import Path

import pytest

import archpin as api
from archpin.settings import known
from tests.support.running import UV, succeed
from tests.support.wheels import sdist, torch_wheel, wheel
from tests.support.world import OLD


@pytest.fixture
def configure(corp, monkeypatch):
    """Takes NAME=value for a variable, `pip: ...` for pip's file, or else the text of a uv.toml."""

    def apply(setting):
        if match := re.fullmatch(r"([A-Z_]+)=(.*)", setting):
            monkeypatch.setenv(*match.groups())
        elif setting.startswith("pip: "):
            Path("pip.conf").write_text(f"[global]\n{setting[5:]}\n")
            monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
        else:
            Path("uv.toml").write_text(setting)

    return apply


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("no-build = true", "fresh=1.0"),
        ('[pip]\nonly-binary = [":all:"]', "fresh=1.0"),
        ("UV_NO_BUILD_PACKAGE=fresh", "fresh=1.0"),
        ("PIP_ONLY_BINARY=tqdm,fresh", "fresh=1.0"),
        ("UV_OVERRIDE=lines.txt", "numpy=1.26.4"),
        ('override-dependencies = ["numpy<2"]', "numpy=1.26.4"),
        ("UV_EXCLUDE=lines.txt", "numpy="),
        ('exclude-dependencies = ["NumPy"]', "numpy="),
        ("PIP_NO_DEPS=1", "numpy="),
        ("UV_PRERELEASE=allow", "fresh=3.0rc1"),
        ("pip: all-releases = fresh", "fresh=3.0rc1"),
        ('exclude-newer = "2021-06-01"', "fresh=1.0"),
        ("UV_EXCLUDE_NEWER=2021-01-01T12:00:01Z", "fresh=1.0"),
        ("PIP_UPLOADED_PRIOR_TO=2022-01-01", "fresh=1.0"),
        ('exclude-newer = "30 days"', "fresh=2.0"),
        ('exclude-newer = "2021-06-01"\nexclude-newer-package = { fresh = false }', "fresh=2.0"),
        ('[[dependency-metadata]]\nname = "fresh"\nrequires-dist = ["numpy<2"]', "numpy=1.26.4"),
    ],
)
def test_a_setting_is_followed(resolve, index, configure, setting, expected):
    index.listed["files", "numpy"] = [
        row | {"time": "2020-01-01T00:00:00Z"} for row in index.listed["files", "numpy"]
    ]
    index.add(wheel("fresh", "1.0", ["numpy>=2"]), time="2021-01-01T12:00:00.123456Z")
    index.add(wheel("fresh", "3.0rc1"), time="2023-01-01T12:00:00Z")
    index.add(
        (sdist if re.search("build|binary", setting, re.I) else wheel)("fresh", "2.0", ["numpy>=2"]),
        time="2022-01-01T12:00:00Z",
    )
    Path("lines.txt").write_text("numpy<2\n")
    configure(setting)
    name, version = expected.split("=")
    assert resolve("fresh").versions.get(name, "") == version


def test_exclude_newer_as_a_flag(resolve, vendors):
    for version, year in (("8.0", 2022), ("9.0", 2024)):
        vendors.add(torch_wheel(version, "13.0", "90", label=False), time=f"{year}-03-01T00:00:00Z")
        vendors.add(torch_wheel(version, "12.6", OLD), "whl/cu126", time="2026-04-23T00:00:00Z")
    for vendors.json in (True, False):
        assert resolve("torch --gpu P100 --exclude-newer 2023-06-30").versions == {"torch": "8.0+cu126"}
    assert api.resolve("torch", gpu="H100", exclude_newer="2023-06-30").packages[0].version == "8.0"
    assert "exclude-newer leaves out" in resolve("torch==9.0 --gpu H100 --exclude-newer 2023-06-30").err
    for line, says in (
        ("tqdm --exclude-newer 2023-06-30", "gives no upload times"),
        ("tqdm --exclude-newer June", "not a date"),
    ):
        ran = resolve(line)
        assert (ran.code, says in ran.err) == (2, True)


@pytest.mark.parametrize(
    "setting", ["PIP_DRY_RUN=1", "pip: dry-run = true", "UV_OFFLINE=1", "offline = true"]
)
def test_a_safety_setting_keeps_the_environment_and_the_network_untouched(
    install, env, index, configure, setting
):
    configure(setting)
    assert install("tqdm").code == (4 if "offline" in setting.lower() else 0)
    assert not env.versions
    assert not index.requests("" if "offline" in setting.lower() else r"\.whl$")
    if setting == "PIP_DRY_RUN=1":
        assert (api.install("tqdm", python=env.path).changed, env.versions) == (["tqdm"], {})


def test_no_build_holds_for_links_and_locks(archpin, install, env, index, configure):
    url = index.add(sdist("slow", "1.0"))
    assert archpin("lock slow").code == 0
    configure("UV_NO_BUILD=1")
    for line in (url, "-r pylock.toml"):
        ran = install(line)
        assert (ran.code, "no-build" in ran.err, env.versions) == (2, True, {})


def test_the_torch_backend_and_the_index_strategy(resolve, vendors, corp, configure):
    configure("UV_TORCH_BACKEND=cpu")
    assert resolve("torch").versions["torch"] == resolve("torch --gpu H100").versions["torch"] == "2.16.0+cpu"
    configure("UV_TORCH_BACKEND=cu126")
    assert resolve("torch==2.10.0 --gpu H100").versions["torch"] == "2.10.0+cu126"
    configure(f"UV_INDEX={corp.simple}")
    for strategy, plain, newer in (
        ("first-index", "1.0", 3),
        ("unsafe-first-match", "1.0", 0),
        ("unsafe-best-match", "99.0", 0),
    ):
        configure(f"UV_INDEX_STRATEGY={strategy}")
        assert (resolve("corp").versions["corp"], resolve("corp>2").code) == (plain, newer)


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ("UV_RESOLUTION=lowest", "UV_RESOLUTION"),
        ("UV_TORCH_BACKEND=rocm6.4", "UV_TORCH_BACKEND"),
        ("UV_PYTHON=3.8", "python = 3.8"),
        ("PIP_TARGET=there", "PIP_TARGET"),
        ("PIP_USER=yes", "PIP_USER"),
        ("pip: prefix = there", "prefix in pip.conf"),
        ('[pip]\ntarget = "there"', "target in"),
        ('[pip]\npython-platform = "windows"', "python-platform in"),
        ('[[proxy-index]]\nurl = "x"', "proxy-index in"),
    ],
)
def test_a_setting_is_refused_by_name(archpin, env, configure, monkeypatch, setting, name):
    monkeypatch.setenv("VIRTUAL_ENV", str(env))
    configure(setting)
    ran = archpin("install tqdm")
    assert (ran.code, name in ran.err, env.versions) == (2, True, {})


def test_a_setting_for_builds_matters_only_to_a_build(resolve, index, configure):
    index.add(sdist("slow", "1.0"))
    configure('extra-build-dependencies = { slow = ["torch"] }')
    assert (resolve("tqdm").code, resolve("slow").code) == (0, 2)


def test_what_notebooks_and_images_set_simply_works(install, env, configure):
    Path("empty.txt").touch()
    settings = """UV_SYSTEM_PYTHON=true UV_PRERELEASE=if-necessary-or-explicit UV_CONSTRAINT=empty.txt UV_BUILD_CONSTRAINT=
    UV_INSTALL_DIR=/usr/local/bin UV_LINK_MODE=copy UV_COMPILE_BYTECODE=1 UV_HTTP_TIMEOUT=500 UV_NO_DEV=1 UV_FROZEN=1
    UV_TOOL_BIN_DIR=/bin UV_INDEX_STRATEGY=unsafe-best-match UV_PROJECT_ENVIRONMENT=/opt/venv UV_TORCH_BACKEND=auto
    PIP_ROOT_USER_ACTION=ignore PIP_NO_CACHE_DIR=off PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DEFAULT_TIMEOUT=100 PIP_USER=false
    PIP_CONSTRAINT=empty.txt PIP_NO_INPUT=1 PIP_VERSION=24.0 PIP_PREFER_BINARY=1 PIP_PROGRESS_BAR=off"""
    for setting in settings.split():
        configure(setting)
    ran = install("tqdm")
    assert (ran.code, "Note" in ran.err) == (0, False)
    assert list(env.site.glob("tqdm/__pycache__/*.pyc"))


@pytest.mark.thorough
def test_the_table_has_every_option_of_the_installed_pip_and_uv():
    helps = {
        "pip": succeed(sys.executable, "-m", "pip", "install", "--help").out,
        "uv": succeed(*UV, "help", "pip", "install").out,
    }
    missing = set()
    for tool, text in helps.items():
        names = re.findall(r"(?m)^ {2,6}(?:-\w, )?--([\w-]+)", text) + re.findall(r"env: \W?UV_(\w+)", text)
        assert len(names) > 50
        missing |= {(tool, name) for name in names if not known.is_listed(tool, known.canonical(tool, name))}
    assert missing == set()
