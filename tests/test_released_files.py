"""What archpin 0.1.0 stored opens in this one. The real 0.1.0 writes it, from this repository's history."""

import json
import shlex
from pathlib import Path

import pytest

from tests.support.running import Venv, succeed

pytestmark = pytest.mark.slow
ROOT, RELEASED = Path(__file__).parent.parent, "d4b1b1c"


@pytest.fixture(scope="session")
def released_env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    succeed("git", "-C", ROOT, "archive", "--prefix=archpin/", "-o", folder / "source.tar.gz", RELEASED)
    (env := Venv(folder / "env")).uv("install", folder / "source.tar.gz")
    return env


@pytest.fixture
def released(released_env, vendors, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", vendors.simple)
    return lambda line, **settings: succeed(released_env.path / "bin/archpin", *shlex.split(line), **settings)


@pytest.mark.parametrize("name", ["pylock.toml", "lock.txt"])
def test_a_lock(released, archpin, install, env, name):
    written = released(f"lock torch torchvision jax --gpu P100,A100 --driver 535 -o {name} --format json")
    versions = {each["name"]: each["version"] for each in written.json["files"][0]["packages"]}
    assert (install(f"-r {name}").code, env.versions) == (0, versions)
    before = Path(name).read_bytes()
    assert (archpin(f"lock torch torchvision jax -o {name}").code, Path(name).read_bytes()) == (0, before)


def test_split_locks(released, install, env):
    released("lock torch --gpu 'GTX 1080,RTX 5090' --split")
    assert "Using pylock.sm120.toml" in install("pylock.sm61.toml pylock.sm120.toml --gpu 'RTX 5090'").err
    assert env.versions["torch"] == "2.16.0"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "torch>=2.5  # mine\r\njax\r\n"),
        ("pyproject.toml", '[project]\nname = "a"\nversion = "1"\ndependencies = ["torch>=2.5", "jax"]\n'),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.11"\ntorch = "^2.5"\n'),
    ],
)
def test_a_pinned_file(released, archpin, name, text):
    (path := Path(name)).write_bytes(text.encode())
    assert archpin(f"pin {name} --gpu H100").code == 0
    fresh = path.read_bytes()
    path.write_bytes(text.encode())
    released(f"pin {name} --gpu P100")
    assert archpin(f"pin {name} --check").code == 0
    assert (archpin(f"pin {name} --gpu H100").code, path.read_bytes()) == (0, fresh)


def test_a_profile(released, archpin):
    Path("node.json").write_text(
        json.dumps({"gpus": [{"name": "V100", "capability": "7.0"}], "driver": "535"})
    )
    released("detect -o here.json")
    for name in ("node.json", "here.json"):
        ask = f"resolve torch --machine {name} --format json"
        assert archpin(ask).versions == released(ask).versions


def test_the_undo_journal(released, archpin, env, index):
    env.put(index, "torch==2.10.0")
    before = env.versions
    released(f"install torch --gpu P100 --python {env} --no-validate")
    assert (env.versions != before, (env.site / ".archpin-journal.json").exists()) == (True, True)
    assert (archpin(f"restore --python {env}").code, env.versions, env.complaints) == (0, before, set())
