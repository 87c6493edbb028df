"""Installing with real uv and real pip, into new environments and over old ones."""

import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.running import ARCHPIN, Venv, succeed
from tests.support.wheels import sdist, source_files, torch_wheel, wheel
from tests.support.world import OLD

both = pytest.mark.parametrize("installer", ["uv", "pip"])
CUDNN = "nvidia/cudnn/lib/libcudnn.so.9"


@both
def test_installs_exactly_the_plan(install, env, vendors, installer):
    ran = install(f"torch torchvision --gpu P100 --installer {installer} --format json")
    assert env.versions == ran.versions
    assert env.versions["torch"] == "2.14.1+cu126"
    assert not list(env.site.glob("*/direct_url.json"))  # Otherwise `pip freeze` shows URLs.
    env.uv("check")
    vendors.log.clear()
    assert "installed already" in install("torch torchvision --gpu P100").out
    assert not vendors.log


@both
@pytest.mark.thorough
def test_sdists_folders_editables_urls_and_vcs(install, env, index, installer):
    index.add(sdist("fromsdist", "1.0", ["tqdm"]))
    for name in ("editable", "repository"):
        Path(name).mkdir()
        for path, text in source_files(name, "1.0", ["numpy"]).items():
            Path(name, path).write_text(text)
    Path("editable/pyproject.toml").write_text(
        Path("editable/pyproject.toml").read_text() + '[project]\nname = "editable"\nversion = "1.0"\n'
    )
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.invalid commit -qm first"):
        succeed("git", "-C", "repository", *command.split())
    url = index.add(wheel("direct", "1.0"), "elsewhere")
    ran = install(
        f"fromsdist -e ./editable git+{Path('repository').absolute().as_uri()} {url} --installer {installer}"
    )
    assert ran.code == 0, ran.text
    assert set(env.versions) == {"fromsdist", "editable", "repository", "direct", "tqdm", "numpy"}
    origins = {
        path.parent.name.partition("-")[0]: json.loads(path.read_text())
        for path in env.site.glob("*/direct_url.json")
    }
    assert origins["editable"]["dir_info"]["editable"]
    assert origins["repository"]["vcs_info"]["commit_id"]
    assert origins["direct"]["url"] == url


@both
def test_a_wrong_hash_changes_nothing(install, env, index, installer):
    env.put(index, "torch==2.16.0")
    before = env.versions
    path = next(path for path in index.files if "nvidia_cusparselt_cu12" in path)
    index.files[path] = wheel("nvidia-cusparselt-cu12", "0.7.1", files={"other.py": ""})[1]
    ran = install(f"torch --gpu P100 --installer {installer}")
    assert ran.code == 1
    assert "hash" in ran.err.lower()
    assert "The environment was not changed" in ran.err
    assert env.versions == before


def test_respects_pep_668(archpin, tmp_path):
    system = Venv(tmp_path / "system")
    (system.site / "pretend.pth").write_text(
        "import sys, sysconfig; paths = sysconfig.get_paths(); sys.base_prefix = sys.prefix; "
        "sysconfig.get_paths = lambda *a, paths=paths, prefix=sys.prefix, **k: {**paths, 'stdlib': prefix}\n"
    )
    (system.path / "EXTERNALLY-MANAGED").touch()
    ran = archpin(f"install tqdm --python {system}")
    assert ran.code == 2
    assert "--break-system-packages" in ran.err
    assert not system.versions


def test_keeps_what_is_installed_unless_asked_to_upgrade(install, env, index):
    env.put(index, "torch==2.7.1", "numpy<2")
    assert install("torch torchvision --gpu H100").code == 0
    assert (env.versions["torch"], env.versions["torchvision"]) == ("2.7.1", "0.22.1")
    assert install("-U torch --gpu H100").code == 0
    assert (env.versions["torch"], env.versions["torchvision"], env.versions["numpy"]) == (
        "2.16.0",
        "0.29.2",
        "1.26.4",
    )
    assert not [name for name in env.versions if "cu12" in name]


def test_repairs_with_the_same_version_in_another_build(install, env, vendors):
    env.put(vendors, "torch==2.10.0", "torchvision==0.25.0", "torchaudio==2.10.0")
    assert install("torch --gpu P100").code == 0
    assert [env.versions[name] for name in ("torch", "torchvision", "torchaudio")] == [
        "2.10.0+cu126",
        "0.25.0+cu126",
        "2.10.0+cu126",
    ]


@both
def test_removes_the_old_major_and_keeps_shared_files(archpin, install, env, index, installer):
    env.put(index, "torch==2.14.1", "torchvision==0.29.1")
    before = env.versions
    assert install(f"torch --gpu P100 --installer {installer}").code == 0
    assert (env.versions["torch"], env.versions["torchvision"]) == ("2.7.1", "0.22.1")
    assert not [name for name in env.versions if "cu13" in name]
    assert b"9.5.1.17" in (env.site / CUDNN).read_bytes()
    env.uv("check")
    assert archpin(f"restore --python {env}").code == 0
    assert env.versions == before
    assert b"9.24.0.43" in (env.site / CUDNN).read_bytes()


def test_respects_other_packages_and_says_which_cannot_be_kept(install, env, index):
    index.add(wheel("likes-old", "1.0", ["torch!=2.7.*"]))
    index.add(wheel("movable", "1.0", ["torch"]))
    index.add(wheel("movable", "2.0", ["torch>=2.10"]))
    env.put(index, "torch==2.10.0", "likes-old", "movable")
    assert install("torch --gpu P100").code == 0
    assert (env.versions["torch"], env.versions["movable"]) == ("2.6.0", "1.0")
    env.uv("check")
    ran = install("torch==2.7.1 --gpu P100")
    assert "likes-old 1.0 cannot be kept working: it needs torch!=2.7.*" in ran.err


def test_a_second_framework_joins_the_installed_cuda_major(install, env, index):
    assert install("'jax[cuda12]' --gpu H100").code == 0
    assert install("torch --gpu H100").code == 0
    assert (env.versions["torch"], env.versions["jax-cuda12-plugin"]) == ("2.10.0", "0.12.1")
    assert not [name for name in env.versions if "13" in name]


def test_leaves_conda_packages_alone(install, env, index):
    env.put(index, "torch==2.10.0")
    (env.site / "torch-2.10.0.dist-info/INSTALLER").write_text("conda")
    ran = install("torch --gpu P100")
    assert ran.code == 3
    assert "belongs to conda" in ran.err
    assert env.versions["torch"] == "2.10.0"


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.thorough
def test_a_signal_during_the_download_harms_nothing(install, env, index, how, code):
    env.put(index, "torch==2.16.0")
    before, waiting = env.versions, []
    index.fail(
        r"cusparselt_cu12.*\.whl$", lambda handler: waiting.append(1) or index.stopping.wait(20), times=1
    )
    command = [*ARCHPIN, "install", "torch", "--gpu", "P100", "--python", str(env), "--installer", "pip"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as child:
        while not waiting and child.poll() is None:
            time.sleep(0.01)
        os.killpg(child.pid, how)
        assert "Traceback" not in child.communicate(timeout=5)[1]
    assert (child.returncode, env.versions) == (code, before)
    assert install("torch --gpu P100").code == 0
    assert env.versions["torch"] == "2.7.1"


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (
            "raise RuntimeError('CUDA error: no kernel image is available for execution')",
            "no code that this GPU can load",
        ),
        ("raise RuntimeError('CUDA error: out of memory')", "memory is full. The packages are not at fault"),
        (
            "raise RuntimeError('CUDA-capable device(s) is/are busy or unavailable')",
            "busy with another process",
        ),
        (
            "import os, sys; print('LLVM ERROR: boom', file=sys.stderr); os.abort()",
            "aborted with SIGABRT LLVM ERROR: boom",
        ),
        ("import time; time.sleep(60)", "it hung"),
    ],
)
def test_a_failed_validation_is_diagnosed(archpin, env, index, monkeypatch, body, says):
    monkeypatch.setenv("ARCHPIN_VALIDATE_TIMEOUT", "0.5" if "sleep" in body else "30")
    index.add(torch_wheel("9.0.0", "12.6", OLD, body=body, label=False))
    ran = archpin(f"install torch --gpu P100 --python {env}")
    assert ran.code == 1
    assert says in ran.out
    assert f"archpin restore --python {env.python}" in ran.err


def test_with_no_cache_nothing_is_left_behind(install, env, tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHPIN_GPU", "T4,A100")
    monkeypatch.setenv("ARCHPIN_DRIVER", "535")
    (tmp_path / "tmp").mkdir()
    ran = succeed(
        *ARCHPIN,
        "install",
        "torch",
        "--no-cache",
        "--no-validate",
        "--python",
        env,
        env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
    )
    assert env.versions["torch"] == "2.10.0"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["env", "tmp", "work"]
    assert not [*(tmp_path / "tmp").glob("[!u]*"), *env.site.glob(".archpin*")]
    assert len(ran.text.splitlines()) < 14
    assert "\r" not in ran.text


@pytest.mark.thorough
def test_downloads_that_start_together_leave_nothing_behind(install, tmp_path, monkeypatch):
    make = tempfile.mkdtemp
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(
        tempfile, "mkdtemp", lambda prefix: time.sleep(0.1) or make("", prefix, tmp_path / "tmp")
    )
    assert install("torch --gpu T4 --no-cache --installer pip").code == 0
    assert list((tmp_path / "tmp").iterdir()) == []
