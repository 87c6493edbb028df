"""Real installs of real wheels, several GB each. They train on the CPU, so they need no GPU."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.running import ARCHPIN, UV, Venv, python, succeed
from tests.support.wheels import library, wheel

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def env(tmp_path):
    return Venv(tmp_path / "env", python("3.12"))


def proves(ran, *frameworks):
    assert ran.code == 0, ran.text
    assert all(f"{name} trained 3 steps on the CPU: the loss fell" in ran.out for name in frameworks)
    assert "the GPU itself was not exercised" in ran.out


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_torch_for_a_p100(archpin, env, installer):
    proves(archpin(f"install torch --gpu P100 --driver 580 --python {env} --installer {installer}"), "torch")
    assert "sm_60" in succeed(env.python, "-c", "import torch; print(torch._C._cuda_getArchFlags())").out
    assert "torch==2.7.1\n" in env.pip("freeze").out
    env.pip("check")


@pytest.mark.parametrize("gpu", ["P100", "H100 --driver 535"])
@pytest.mark.parametrize("names", ["jax", "torch jax", "torch torchvision torchaudio"])
def test_a_whole_stack_imports_and_trains(archpin, env, names, gpu):
    proves(archpin(f"install {names} --gpu {gpu} --python {env}"), *{"torch", "jax"} & set(names.split()))
    succeed(env.python, "-c", f"import {names.replace(' ', ', ')}")
    env.pip("check")
    assert archpin(f"check --static --gpu {gpu} --python {env} --format json").json["findings"] == []


@pytest.mark.parametrize("broken", ["torch==2.10.0 torchvision==0.25.0", "torch==2.14.1 torchvision==0.29.1"])
def test_check_repairs_a_p100(archpin, env, broken):
    env.uv("install", *broken.split())
    check = f"check --gpu P100 --python {env}"
    ran = archpin(f"{check} --static")
    assert (ran.code, "sm_60" in ran.out, "archpin check --fix" in ran.out) == (1, True, True)
    assert archpin(f"{check} --fix --static").code == 0
    succeed(env.python, "-c", "import torch, torchvision")
    env.pip("check")
    assert "No problems found" in archpin(check).out
    assert [
        name for name in env.versions if name.startswith(("nvidia", "cuda")) and not name.endswith("cu12")
    ] == []


def test_a_repair_that_is_killed_at_any_moment_ends_whole(archpin, env):
    """Each kill is followed by a command that has nothing to do with torch."""
    env.uv("install", "torch==2.14.1", "torchvision==0.29.1", "tqdm")
    line = f"check --fix --static --gpu P100 --python {env}"
    version = "import torch, torchvision; print(torch.__version__)"

    def digest():
        return succeed(
            "sh",
            "-c",
            "find . -type f ! -path '*/.archpin/*' ! -name '*.pyc' -print0 | sort -z | xargs -0 cksum",
            cwd=env.path,
        ).out

    before = digest()
    # While downloading, linking, unlinking, moving in, and dropping what can be fetched again.
    for when in (3.0, "work/old/2000", "!../torch/nn", "../torch/lib", "1/change.json"):
        with subprocess.Popen([*ARCHPIN, *line.split()], start_new_session=True) as child:
            if isinstance(when, float):
                time.sleep(when)
            else:
                for step in ("!../torch/lib", when) if when == "../torch/lib" else (when,):
                    path = os.path.normpath(env.site / ".archpin" / step.lstrip("!"))
                    while child.poll() is None and os.path.exists(path) == step.startswith("!"):
                        time.sleep(0.001)
            os.killpg(child.pid, signal.SIGKILL)
        assert archpin(f"install tqdm --python {env}").code == 0
        assert succeed(env.python, "-c", version).out.startswith(
            "2.7.1" if when == "1/change.json" else "2.14.1"
        )
    ran = archpin(f"install six --python {env} --format json")
    assert ran.json["undo_bytes"] < 300e6
    assert archpin(f"restore --python {env}").code == archpin(f"restore --python {env}").code == 0
    assert digest() == before


def test_archpin_survives_a_requirements_file_from_2022(tmp_path):
    env = Venv(tmp_path / "env", python("3.11"))
    env.uv("install", ROOT)
    own = env.path / "bin/archpin"
    succeed(
        own,
        "install",
        "requests==2.28.1",
        "urllib3==1.26.12",
        "packaging==23.2",
        "pip==22.3",
        "pynvml==11.4.1",
    )
    succeed(own, "install", "nvidia-ml-py3", "--installer", "pip")
    assert "2.7.1" in succeed(own, "resolve", "torch", "--gpu", "P100").out
    succeed(own, "detect")
    program = "import requests, archpin; archpin.install('six'); print(requests.__version__)"
    assert succeed(env.python, "-c", program).out == "2.28.1\n"


def test_check_reproduces_tritons_abort_on_a_titan_xp(archpin, tmp_path):
    env = Venv(tmp_path / "env", python("3.10"))
    env.uv("install", "torch==2.3.0", "triton==2.3.0", "numpy<2", "setuptools")
    text = archpin(f"check --gpu 'TITAN Xp' --python {env}").out
    assert re.search(r"torch +2\.3\.0 +fine", text), text
    assert re.search(r"triton 2\.3\.0 aborts .*sm_61.*shfl\.sync\.bfly", text), text


def test_check_names_the_stale_ptxas_that_old_jax_would_run(archpin, index, tmp_path, monkeypatch):
    env = Venv(tmp_path / "env", python("3.8"))
    env.uv("install", "--no-deps", "--target", "site", "jaxlib==0.4.13", "nvidia-cuda-nvcc-cu11==11.7.99")
    # The stand-in for the CUDA jaxlib is the real CPU one, with device code added.
    files = {
        str(path.relative_to("site")): path.read_bytes()
        for path in Path("site/jaxlib").rglob("*")
        if path.is_file()
    }
    files["jaxlib/cuda/_prng.so"] = library("52 60 70 80 90 compute_90")
    index.add(wheel("jaxlib", "0.4.13+cuda12.cudnn89", ["numpy", "scipy", "ml-dtypes"], files), "jax/cuda12")
    target = f"--gpu H100 --driver 535.161.08 --python {env}"
    proves(archpin(f"install jax==0.4.13 {target} --jax-index {index.jax}"), "jax")
    stale = Path("site/nvidia/cuda_nvcc/bin/ptxas").absolute()
    monkeypatch.setenv("PATH", f"{stale.parent}:{os.environ['PATH']}")
    (finding,) = archpin(f"check {target} --format json").json["findings"]
    assert f"{stale} (from PATH), which is ptxas 11.7 and does not know H100 (sm_90)" in finding["message"]
    monkeypatch.setenv("PATH", succeed("sh", "-c", f'{finding["fix"]}; printf %s "$PATH"').out)
    assert archpin(f"check {target} --format json").json["findings"] == []


@pytest.mark.parametrize("name", ["Dockerfile.direct", "Dockerfile.locked"])
def test_the_run_commands_of_the_example_dockerfiles(archpin, tmp_path, name):
    """Each stage is a new virtual environment with no terminal and no GPU. No image is built."""
    succeed("git", "clone", "--quiet", ROOT, "src")
    assert (
        archpin(
            "lock torch --gpu T4,A100 --driver 535 --python-version 3.12 --platform linux -o src/pylock.toml"
        ).code
        == 0
    )
    text = (
        (ROOT / "examples" / name)
        .read_text()
        .replace(" /src", f" {Path('src').absolute()}")
        .replace("/opt/", f"{tmp_path}/")
    )
    home = tmp_path / "home"
    home.mkdir()
    output = ""
    for at, (word, rest) in enumerate(
        re.findall(r"^(FROM|ARG|ENV|RUN) (?:--mount\S+ )?(.*)", text, re.MULTILINE)
    ):
        if word == "FROM":
            succeed(python("3.12"), "-m", "venv", tmp_path / f"stage{at}")
            variables = {key: value for key, value in os.environ.items() if key != "ARCHPIN_CACHE_DIR"}
            variables |= {"PATH": f"{tmp_path}/stage{at}/bin:/usr/bin:/bin", "HOME": str(home)}
        elif word == "RUN":
            output += succeed("sh", "-c", rest, env=variables).out
        else:
            key, _, value = rest.partition("=")
            variables[key] = value.replace("$PATH", variables["PATH"])
    assert "torch trained 3 steps on the CPU" in output
    assert "Triton compiled a kernel for sm_75, sm_80" in output
    assert list(home.iterdir()) == []
    assert name == "Dockerfile.direct" or not list(tmp_path.glob("venv/lib/*/site-packages/archpin*"))


@pytest.mark.parametrize("resolution", ["lowest-direct", "highest"])
@pytest.mark.parametrize(
    ("version", "source"), [("3.10", "wheel"), ("3.13", "git"), ("3.10", "git"), ("3.13", "wheel")]
)
def test_an_installed_copy_does_the_main_job_in_its_own_environment(tmp_path, version, source, resolution):
    """It also upgrades its own dependencies in the same run."""
    env = Venv(tmp_path / "env", python(version))
    succeed(*UV, "build", "--wheel", "--out-dir", "dist", "--python", sys.executable, ROOT)
    own = next(Path("dist").glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    env.uv("install", "--resolution", resolution, "-r", ROOT / "pyproject.toml", own)
    upgrades = ["requests", "urllib3", "packaging", "platformdirs", "uv"]
    succeed(env.path / "bin/archpin", "install", "tqdm", "--installer", "pip")
    succeed(env.path / "bin/archpin", "lock", "torch", "--gpu", "P100")
    proves(succeed(env.path / "bin/archpin", "install", "-U", "torch", *upgrades, "--gpu", "P100"), "torch")
    assert env.versions["torch"] == "2.7.1"
    succeed(env.path / "bin/archpin", "check", "--static", "--gpu", "P100")
