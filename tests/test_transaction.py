"""Whatever happens during a change, the environment ends in the old state or the new one."""

import os
import random
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

import archpin as api
from tests.support.running import ARCHPIN, Venv, signalled, spawn
from tests.support.wheels import torch_wheel, wheel
from tests.support.world import OLD

thorough = pytest.mark.thorough
BROKEN = "raise RuntimeError('CUDA error: no kernel image is available')"


@pytest.fixture
def old(env, index):
    env.put(index, "torch==2.14.1", "torchvision==0.29.1")
    return env.files


def repair(env, installer="uv"):
    return f"install torch --gpu P100 --no-validate --python {env} --installer {installer}"


@pytest.mark.parametrize(
    "moment", [20, 60, 90, *(pytest.param(each, marks=thorough) for each in range(1, 130, 4))]
)
def test_after_a_kill_the_next_command_finds_one_whole_state(archpin, install, env, old, moment):
    killed = signalled(signal.SIGKILL, moment, repair(env))
    left, finished = env.files, killed.code == 0
    checked = archpin(f"check --static --gpu none --python {env}")
    ran = install("tqdm")
    assert ran.code == 0, ran.text
    env.uv("uninstall", "tqdm")
    assert ("was interrupted" in checked.out) == ("rolled back" in ran.err)
    if env.versions["torch"] == "2.14.1":
        assert not finished
        assert env.files == old
        assert left == old or checked.code == 1
    else:
        assert env.files == left
        assert b"9.5.1.17" in (env.site / "nvidia/cudnn/lib/libcudnn.so.9").read_bytes()
        env.uv("check")
    assert not list(env.site.glob(".archpin/[sw]*"))


@pytest.mark.parametrize(
    ("how", "installer"),
    [pytest.param(signal.SIGINT, "pip", marks=thorough), (signal.SIGTERM, "uv"), (signal.SIGHUP, "uv")],
)
@pytest.mark.thorough
def test_a_signal_in_the_middle_puts_everything_back_at_once(env, old, how, installer):
    ran = signalled(how, 80, repair(env, installer))
    assert (ran.code, "Traceback" in ran.err) == (130, False)
    assert env.files == old
    assert not list(env.site.glob(".archpin*"))


@pytest.mark.thorough
def test_a_kill_while_rolling_back_and_a_repair_by_another_installer(archpin, env, index, old):
    assert signalled(signal.SIGKILL, 50, repair(env)).code == -9
    assert signalled(signal.SIGKILL, 3, f"restore --python {env}").code == -9
    env.put(index, "torch==2.10.0", "--no-deps")
    assert archpin(f"restore --python {env}").code == 0
    assert env.files == old


@pytest.mark.parametrize(("how", "moment"), [(signal.SIGINT, 60), (signal.SIGKILL, 100)])
@pytest.mark.thorough
def test_an_interrupted_restore_finishes_when_run_again(archpin, env, old, how, moment):
    assert archpin(repair(env)).code == 0
    assert signalled(how, moment, f"restore --python {env}").code in (130, -9)
    assert archpin(f"restore --python {env}").code == 0
    assert env.files == old


def test_a_restore_that_is_interrupted_while_tidying_does_not_go_further_back(
    archpin, install, env, monkeypatch
):
    assert install("tqdm").code == install("numpy").code == 0

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", interrupt)
        assert archpin(f"restore --python {env}").code == 130
    assert archpin(f"restore --python {env}").code == 0
    assert set(env.versions) == {"tqdm"}


@pytest.mark.thorough
def test_a_second_archpin_waits_and_says_so(env, index):
    reached, release = threading.Event(), threading.Event()
    index.fail(r"cusparselt_cu13.*\.whl$", lambda _: reached.set() or release.wait(20) is None)

    def start(gpu):
        command = [*ARCHPIN, "install", "torch", "--gpu", gpu, "--no-validate", "--python", str(env)]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    with start("H100") as first:
        assert reached.wait(20)
        with start("P100") as second:
            assert f"Another archpin is changing {env}" in second.stderr.readline()
            release.set()
            assert (first.wait(20), second.wait(20)) == (0, 0)
    assert env.versions["torch"] == "2.7.1"
    assert not [name for name in env.versions if "cu13" in name]
    env.uv("check")


def test_a_file_that_cannot_be_placed_changes_nothing(install, env, index, old):
    index.add(wheel("clumsy", "1.0", ["numpy<2"], {"clumsy/a.py": "", "data": ""}))
    (env.site / "data").mkdir()
    (env.site / "data/mine.txt").write_text("mine")
    before = env.files
    ran = install("clumsy")
    assert (ran.code, "The environment was not changed" in ran.err) == (1, True)
    assert env.files == before


def test_a_failed_validation_rolls_back(archpin, env, index, old):
    index.add(torch_wheel("9.0.0", "13.0", OLD, ["tqdm"], body=BROKEN, label=False))
    line = f"install -U torch --gpu H100 --python {env}"
    ran = archpin(f"{line} --format json")
    assert (ran.code, ran.json["rolled_back"], "rolled back" in ran.err) == (1, True, True)
    # It was tried beside the new torch, which leaves bytecode unless PYTHONDONTWRITEBYTECODE is set.
    shutil.rmtree(env.site / "torchvision/__pycache__", ignore_errors=True)
    assert env.files == old
    with pytest.raises(api.ValidationError, match="rolled back"):
        api.install("torch", upgrade=True, gpu="H100", python=env.path, no_cache=True)
    assert env.files == old
    assert archpin(f"{line} --keep-failed --no-cache").code == 1
    assert env.versions["torch"] == "9.0.0"
    assert archpin(f"restore --python {env}").code == 0
    assert env.files == old


def test_a_repair_that_fails_its_check_rolls_back_and_does_not_recommend_itself(archpin, env, old):
    ran = archpin(f"check --fix --gpu P100 --python {env}")  # The stand-in torch cannot train.
    assert (ran.code, "rolled back" in ran.err, "check --fix" in ran.text) == (1, True, False)
    assert {path: data for path, data in env.files.items() if "pycache" not in path} == old


@pytest.mark.parametrize(("error", "replacing"), [("busy or unavailable", True), ("no kernel image", False)])
def test_what_stays_after_a_failed_validation(archpin, env, index, error, replacing):
    if replacing:
        env.put(index, "torch==2.7.1")
    index.add(torch_wheel("9.0.0", "12.6", OLD, body=f"raise RuntimeError({error!r})", label=False))
    assert archpin(f"install -U torch --gpu P100 --python {env}").code == 1
    assert env.versions["torch"] == "9.0.0"


def test_a_hangup_leaves_no_password_behind(env, index, tmp_path):
    index.login, reached = "me:s3cr3t", threading.Event()
    index.fail(r"tqdm.*\.whl$", lambda _: reached.set() or index.stopping.wait(20))
    (tmp_path / "tmp").mkdir()
    command = [
        *ARCHPIN,
        "install",
        "tqdm",
        "--python",
        env.path,
        "-i",
        index.simple.replace("//", "//me:s3cr3t@"),
    ]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path / "tmp")}) as child:
        assert reached.wait(20)
        time.sleep(0.05)
        child.send_signal(signal.SIGHUP)
    assert child.returncode == 130
    assert not [
        path for path in (tmp_path / "tmp").rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()
    ]


def test_a_home_that_cannot_be_written_costs_only_time(env):
    Path("file").touch()
    variables = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    ran = spawn(
        *ARCHPIN, "install", "tqdm", "--python", env, env=variables | {"HOME": os.path.abspath("file/home")}
    )
    assert ran.code == 0, ran.text
    assert "tqdm" in env.versions


REQUESTS = [
    "install torch --gpu P100",
    "install torch torchvision --gpu H100",
    "install -U torch --gpu H100",
    "install torch==2.10.0 torchaudio --gpu V100",
    "install -U jax --gpu H100",
    "install jax --gpu P100",
    "install numpy==1.26.4 --gpu H100",
    "install -U numpy scipy --gpu H100",
    "install boost --gpu H100",
    "install sentence-transformers --gpu T4 --driver 535",
    "install cupy-cuda13x --gpu H100",
    "check --fix --static --gpu P100",
    "check --fix --static --gpu H100 --driver 535",
]


@pytest.mark.parametrize(("seed", "steps"), [pytest.param(seed, 14, marks=thorough) for seed in range(8)])
def test_random_sequences_of_install_repair_restore_and_kill(archpin, index, tmp_path, seed, steps):
    chance, env = random.Random(seed), Venv(tmp_path / "env")
    index.add(wheel("boost", "1.0", ["nvidia-nccl-cu12", "numpy"]))
    env.put(
        index, *chance.choice([["torch==2.14.1", "torchvision==0.29.1"], ["torch==2.7.1"], ["jax[cuda12]"]])
    )
    states, complaints = [env.files], env.complaints
    for _ in range(steps):
        line = "restore" if len(states) > 1 and chance.random() < 0.3 else chance.choice(REQUESTS)
        restoring, installer = line == "restore", chance.choice(["uv", "pip"])
        line += f" --python {env} --installer {installer}" + " --no-validate" * line.startswith("install")
        if chance.random() < 0.4:
            ran = signalled(chance.choice([signal.SIGKILL, signal.SIGINT]), chance.randint(1, 130), line)
            archpin(f"install nothing --no-index --python {env}")  # Any command that would change it.
        else:
            ran = archpin(line)
        assert ran.code in (0, 1, 3, 130, -9), ran.text
        now = env.files
        if restoring:
            assert now == states[-2] or (ran.code in (130, -9) and now == states[-1]), line
            states = states[:-1] if now == states[-2] else states
        elif now != states[-1]:
            assert ran.code in (0, 1, 130, -9), line
            states = [*states, now][-11:]
        assert env.complaints <= complaints, (line, ran.text)
