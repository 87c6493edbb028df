"""By default every test is offline: its only index is a loopback stand-in."""

import functools
import os
import shlex
import signal
import subprocess
from pathlib import Path

import hypothesis
import pytest

from archpin.cli.main import main
from tests.support import world
from tests.support.running import ARCHPIN, Ran, Venv, require, spawn
from tests.support.server import Index
from tests.support.wheels import save, wheel

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def published():
    index = Index()
    world.populate(index)
    index.stop()
    return index


@pytest.fixture
def index(published):
    server = Index(published)
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def clean_slate(request, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "ARCHPIN_", "CONDA_", "JAX_", "XLA_")) or name in (
            "VIRTUAL_ENV",
            "NETRC",
        ):
            monkeypatch.delenv(name)
    settings = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "CUDA_VISIBLE_DEVICES": "",
        "ONEAPI_DEVICE_SELECTOR": "opencl:cpu",
        "ARCHPIN_TORCH_INDEX": "off",
        "ARCHPIN_JAX_INDEX": "off",
        "ARCHPIN_CACHE_DIR": tmp_path / "cache",
    }
    if request.node.get_closest_marker("pypi") or request.node.get_closest_marker("slow"):
        settings["PIP_TIMEOUT"] = "180"
    else:
        simple = request.getfixturevalue("index").simple
        settings |= {
            "PIP_INDEX_URL": simple,
            "PIP_CACHE_DIR": tmp_path / "pip-cache",
            "UV_CACHE_DIR": tmp_path / "uv-cache",
        }
    monkeypatch.setattr("archpin.secrets._known", {})
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def vendors(index, monkeypatch):
    """Turn on the stand-ins for the PyTorch index and the JAX page."""
    monkeypatch.setenv("ARCHPIN_TORCH_INDEX", index.torch)
    monkeypatch.setenv("ARCHPIN_JAX_INDEX", index.jax)
    return index


@pytest.fixture
def corp(index, monkeypatch, tmp_path):
    """A private index with corp 1.0, while the main one has corp 99.0. uv's files are read."""
    private = Index()
    private.add(wheel("corp", "1.0"))
    index.add(wheel("corp", "99.0"))
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    yield private
    private.stop()


@pytest.fixture
def archpin(capsys):
    def run(line, *more):
        code = main([*shlex.split(line), *map(str, more)])
        return Ran(code, *capsys.readouterr())

    return run


@pytest.fixture
def resolve(archpin):
    return lambda line, *more: archpin(f"resolve {line} --format json", *more)


@pytest.fixture
def among(resolve):
    """Resolve among some wheels in a folder, and those of earlier calls."""

    def run(wheels, line):
        for built in wheels:
            save(built, "wheels")
        return resolve(f"{line} --no-index --find-links wheels")

    return run


@pytest.fixture(scope="session", autouse=True)
def ordinary_signals():
    """Under nohup or in the background, children would inherit ignored signals."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def env(tmp_path):
    return Venv(tmp_path / "env")


@pytest.fixture
def install(archpin, env):
    return lambda line, *more: archpin(f"install {line} --python {env} --no-validate", *more)


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    require("cc")
    folder = tmp_path_factory.mktemp("driver")
    for source, name in (("nvml.c", "libnvidia-ml.so.1"), ("libcuda.c", "libcuda.so.1")):
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", folder / name, Path(__file__).parent / "support" / source],
            check=True,
        )
    return folder


@pytest.fixture
def on_gpus(fake_driver):
    """Run archpin in a child that loads the stand-in driver."""

    def run(gpus, line, driver="580.178.04", cuda=13000, **variables):
        inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        fake = {
            "LD_LIBRARY_PATH": fake_driver,
            "FAKE_GPUS": gpus,
            "FAKE_DRIVER": driver,
            "FAKE_CUDA": cuda,
            **variables,
        }
        return spawn(
            *ARCHPIN, *shlex.split(line), env=inherited | {name: str(value) for name, value in fake.items()}
        )

    return run


@pytest.fixture(scope="session")
def tool(tmp_path_factory):
    @functools.cache
    def installed(name, extras=""):
        env = Venv(tmp_path_factory.mktemp(name) / "env")
        env.uv("install", name + extras)
        return env.path / "bin" / name

    return installed
