"""An install leaves the other packages in the environment working, and says what it does to them."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.running import Venv, succeed
from tests.support.wheels import project, save, torch_wheel, wheel
from tests.support.world import OLD

NCCL = "nvidia/nccl/lib/libnccl.so.9"


def test_no_deps_removes_nothing(install, env, index):
    env.put(index, "torch==2.7.1")
    before = env.versions
    assert install("torch==2.7.1 --force-reinstall --no-deps --gpu P100").code == 0
    assert env.versions == before
    assert install("torch==2.14.1 --no-deps --gpu H100").code == 0
    assert env.versions == before | {"torch": "2.14.1"}


@pytest.mark.parametrize("requires", [["nvidia-nccl-cu12"], ["boost-core[gpu]"]])
@pytest.mark.thorough
def test_a_library_that_another_package_needs_is_kept_whole(install, env, index, requires):
    index.add(wheel("boost", "1.0", requires))
    index.add(wheel("boost-core", "1.0", ["nvidia-nccl-cu12; extra == 'gpu'", "absent; extra == 'dev'"]))
    env.put(index, "boost")
    library = (env.site / NCCL).read_bytes()
    ran = install("torch --gpu A100")
    assert (ran.code, env.versions["torch"], (env.site / NCCL).read_bytes()) == (0, "2.10.0", library)
    assert "needs nvidia-nccl-cu12" in ran.err
    ran = install("torch==2.14.1 --gpu A100")
    assert "needs nvidia-nccl-cu12, and nvidia-nccl-cu13 takes its place" in ran.err
    assert "nvidia-cudnn-cu12" not in env.versions
    env.uv("check")


@pytest.mark.parametrize("needed", [True, False])
def test_an_edition_that_shares_no_file_stays(install, env, index, needed):
    for major in (12, 13):
        index.add(wheel(f"nixl-cu{major}", "1.0", files={f"nixl_cu{major}/a.py": "", "nixl/__init__.py": ""}))
    index.add(wheel("srv", "1.0", ["nixl-cu12"]))
    env.put(index, "srv" if needed else "nixl-cu12")
    assert install("nixl-cu13 --gpu H100").code == 0
    assert {"nixl-cu12", "nixl-cu13"} <= set(env.versions)


def test_an_edition_that_shares_files_goes_and_is_named(install, env, index):
    env.put(index, "cupy-cuda12x")
    assert "nothing needs them any more: cupy-cuda12x" in install("cupy-cuda13x --gpu H100").out
    assert set(env.versions) == {"cupy-cuda13x", "numpy"}
    assert (env.site / "cupy/cub.so").exists()


def test_a_tool_that_an_extra_of_another_package_brought_stays(install, env, index):
    index.add(torch_wheel("9.0", "12.6", OLD, label=False))
    index.add(wheel("kernels", "1.0", ["triton; extra == 'fast'"]))
    env.put(index, "torch==2.7.1", "kernels[fast]")
    assert install("-U torch --gpu P100").code == 0
    assert set(env.versions) == {"torch", "kernels", "triton", "sympy"}


@pytest.mark.parametrize("kind", ["editable", "folder", "wheel", "links"])
def test_the_users_own_package_is_never_swapped_for_a_namesake(install, env, index, kind):
    folder, built = (
        project("src", "mylib", "1.0", ["numpy>=2"]),
        save(wheel("mylib", "1.0", ["numpy>=2"]), "w"),
    )
    env.put(
        index,
        *{"editable": ["-e", folder], "folder": [folder], "wheel": [built], "links": ["mylib", "-f", "w"]}[
            kind
        ],
    )
    index.add(wheel("mylib", "0.0.1"))
    ran = install("numpy==1.26.4")
    assert (ran.code, env.versions["mylib"]) == (0, "1.0")
    assert "mylib 1.0 cannot be kept working: it needs numpy>=2" in ran.err


def test_a_dependency_does_not_replace_an_editable_but_its_name_does(install, archpin, env, index):
    env.put(index, "-e", project("src", "mylib", "1.0"))
    index.add(wheel("mylib", "2.0"))
    index.add(wheel("app", "1.0", ["mylib>=2"]))
    ran = install("app")
    assert (ran.code, env.versions) == (3, {"mylib": "1.0"})
    assert "mylib 1.0 is an editable install of" in ran.err
    fix = ran.err.partition("Fix: ")[2].partition("archpin ")[2]
    assert archpin(fix).code == install("app").code == 0
    assert env.versions["mylib"] == "2.0"


def test_an_upgrade_says_why_a_package_stays(install, env, index):
    for version in ("1.0", "2.0"):
        index.add(wheel("pydantic-extra-types", version))
    index.add(wheel("app", "1.0", ["pydantic-extra-types<2"]))
    env.put(index, "app", "tqdm", "torch==2.7.1", "numpy<2")
    Path("c.txt").write_text("numpy<2\n")
    said = install("-U pydantic-extra-types tqdm torch numpy -c c.txt --gpu P100").err
    assert env.versions["pydantic-extra-types"] == "1.0"
    assert "pydantic-extra-types stays at 1.0, not 2.0: app needs pydantic-extra-types<2" in said
    assert "tqdm 4.70.2 is the newest release" in said
    assert "torch stays at 2.7.1, not 2.16.0: " in said
    assert "numpy stays at 1.26.4, not 2.6.0: c.txt:1 says numpy<2" in said


def test_the_environment_and_every_downgrade_and_removal_are_named(archpin, env, index):
    index.add(wheel("frames", "2.3", ["numpy"]))
    index.add(wheel("frames", "3.1", ["torch>=2.14"]))
    env.put(index, "torch==2.14.1", "frames")
    line, before = f"check --fix --static --gpu P100 --python {env}", env.files
    preview = archpin(f"{line} --dry-run")
    assert (preview.code, env.files, list(env.site.glob(".archpin*"))) == (1, before, [])
    for out in (preview.out, archpin(f"{line} -q").out):
        assert "Downgrades: frames 3.1 to 2.3, torch 2.14.1 to 2.7.1, triton 3.8.0 to 3.3.1." in out
        assert "nvidia-cudnn-cu13, nvidia-cusparselt-cu13, nvidia-nccl-cu13" in out
        assert f"in {env}." in out


def test_a_fix_that_changes_nothing_does_not_recommend_itself(archpin, env, index):
    env.put(index, "torch==2.7.1")  # It cannot train, and no other build would be chosen.
    ran = archpin(f"check --fix --gpu P100 --python {env}")
    assert (ran.code, "--fix" in ran.text, "Fix: " in ran.out) == (1, False, True)


@pytest.mark.parametrize("metadata", [True, False])
def test_a_copy_on_pythonpath_that_would_hide_the_new_one(
    install, archpin, env, index, monkeypatch, metadata
):
    env.put(index, "torch==2.14.1", "--no-deps", "--target", "first")
    if not metadata:
        next(Path("first").glob("*.dist-info")).rename("first/junk")
    monkeypatch.setenv("PYTHONPATH", str(Path("first").absolute()))
    ran = install("torch --gpu P100")
    assert (ran.code, env.versions) == (1, {})
    assert "first" in ran.err
    assert "Fix: unset PYTHONPATH" in ran.err
    env.put(index, "torch==2.7.1")
    ran = archpin(f"check --static --gpu P100 --python {env}")
    assert (ran.code, "Fix: unset PYTHONPATH" in ran.out) == (1, True)


def test_a_wrong_torch_in_the_user_site(archpin, index, tmp_path, monkeypatch):
    """A virtual environment has no user site before its own, so this one is made to look like a system's."""
    system = Venv(tmp_path / "system")
    user = tmp_path / "user" / system.site.relative_to(system.path)
    system.put(index, "torch==2.14.1", "--target", user)
    (system.site / "user.pth").write_text(f"import sys; sys.path.insert(1, {str(user)!r})\n")
    ran = archpin(f"install torch --gpu P100 --no-validate --python {system}")
    assert (ran.code, system.versions) == (1, {})
    assert str(user) in ran.err
    assert "pip uninstall torch" in ran.err


def test_a_system_torch_that_the_new_one_hides_is_no_finding(install, archpin, env, index, tmp_path):
    system = Venv(tmp_path / "system")
    system.put(index, "torch==2.14.1", "torchvision==0.29.1")
    (env.site / "system.pth").write_text(f"{system.site}\n")
    before = system.files
    assert install("torch --gpu P100").code == 0
    env.uv("uninstall", "triton")
    for line in ("check", "check --fix"):
        ran = archpin(f"{line} --static --gpu P100 --python {env} --format json")
        assert (ran.code, [each for each in ran.json["findings"] if each["package"] != "triton"]) == (0, [])
    assert (env.versions["torchvision"], system.files) == ("0.22.1", before)


def test_conda_meta_alone_marks_a_package_as_condas(install, archpin, env, index):
    env.put(index, "torch==2.10.0", "torchvision==0.25.0")
    (env.path / "conda-meta").mkdir()
    for name, info in (
        ("pytorch-2.10.0-cuda128_0", "torch-2.10.0"),
        ("torchvision-0.25.0-h1_0", "torchvision-0.25.0"),
    ):
        (env.site / f"{info}.dist-info/INSTALLER").unlink()
        files = [str((env.site / f"{info}.dist-info/METADATA").relative_to(env.path))]
        (env.path / f"conda-meta/{name}.json").write_text(json.dumps({"files": files}))
    before = env.files
    command = (
        f"conda remove --force --yes --prefix {env} pytorch torchvision && archpin install torch torchvision"
    )
    for ran in (install("torch --gpu P100"), archpin(f"check --fix --static --gpu P100 --python {env}")):
        assert (ran.code != 0, command in ran.text, env.files) == (True, True, before)


def test_a_package_that_would_overwrite_one_of_condas_is_refused(install, env, index):
    for name in ("opencv", "opencv-headless"):
        index.add(wheel(name, "1.0", files={"cv2/__init__.py": f"NAME = {name!r}"}))
    env.put(index, "opencv")
    (env.site / "opencv-1.0.dist-info/INSTALLER").write_text("conda")
    before, ran = env.files, install("opencv-headless")
    assert (ran.code, "belongs to conda" in ran.err, env.files) == (1, True, before)


def test_venv_creates_the_environment_once(archpin):
    assert archpin("install tqdm --venv 'my env' --dry-run").code == 0
    assert not Path("my env").exists()
    for name in ("tqdm", "numpy"):
        assert archpin(f"install {name} --venv 'my env' --python {shlex.quote(sys.executable)}").code == 0
    succeed("my env/bin/python", "-c", "import tqdm, numpy")
    Path("work").mkdir()
    Path("work/thesis.tex").touch()
    assert archpin("install tqdm --venv work").code == 2
