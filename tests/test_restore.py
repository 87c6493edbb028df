"""`archpin restore` gives back the same bytes, and holds no more than it must."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest

import archpin as api
from tests.support.wheels import project, save, torch_wheel, wheel
from tests.support.world import NEW


@pytest.fixture
def restore(archpin, env):
    return lambda line="": archpin(f"restore --python {env} {line}")


def held(env):
    return sum(path.stat().st_size for path in env.site.glob(".archpin/*/old/*"))


def test_a_package_from_a_folder_comes_back_and_not_its_public_namesake(install, restore, env, index):
    env.put(index, "priv", "-f", save(wheel("priv", "1.0", files={"priv.py": "MINE = 1"}), "wheels").parent)
    for version in ("1.0", "2.0"):
        index.add(wheel("priv", version))
    before = env.files
    assert "The undo holds" in install("-U priv").out
    shutil.rmtree("wheels")
    index.log.clear()
    ran = restore("--format json")
    assert (ran.json["restored"], ran.json["downgraded"], index.log) == (["priv 1.0"], ["priv"], [])
    assert env.files == before
    assert not list(env.site.glob(".archpin*"))


@pytest.mark.thorough
def test_a_self_built_torch_and_the_changes_after_it_come_back_newest_first(
    archpin, install, restore, env, index
):
    built = save(torch_wheel("2.9.0a0", "12.8", NEW, body="MINE = 1"))
    env.put(index, built)
    built.unlink()
    first = env.files
    assert archpin(f"check --fix --static --gpu P100 --python {env}").code == 0
    second = env.files
    assert env.versions["torch"] == "2.7.1"
    assert install("tqdm").code == 0
    assert (restore().code, env.files) == (0, second)
    assert api.restore(python=env.path).restored == ["torch 2.9.0a0+cu128"]
    assert env.files == first
    assert restore().code == 2


def test_an_editable_that_was_replaced_by_name_comes_back(install, restore, env, index):
    env.put(index, "-e", project("src", "mylib", "1.0"))
    index.add(wheel("mylib", "2.0"))
    before = env.files
    assert install("mylib==2.0").code == 0
    assert (restore().code, env.files) == (0, before)


def test_what_has_come_to_be_needed_stays(install, restore, env, index):
    index.add(wheel("app", "1.0", ["sentence-transformers"]))
    assert install("sentence-transformers scipy --gpu P100").code == 0
    env.put(index, "app")
    ran = restore()
    assert "sentence-transformers stays, because app needs it" in ran.err
    assert ("scipy" in env.versions, "torch" in env.versions) == (False, True)
    env.uv("check")


def test_a_copy_that_the_user_has_installed_since_is_not_lost(install, restore, env, index):
    env.put(index, "numpy<2")
    assert install("-U numpy").code == 0
    env.put(index, "-e", project("src", "numpy", "3.0"))
    before, ran = env.files, restore()
    assert (ran.code, "editable" in ran.err, env.files) == (2, True, before)


def test_files_that_a_new_package_overwrote_come_back(install, restore, env, index):
    index.add(wheel("first", "1.0", files={"shared.py": "1", "first.py": ""}))
    index.add(wheel("second", "1.0", files={"shared.py": "2", "loose.py": "2"}))
    env.put(index, "first")
    (env.site / "loose.py").write_text("the user's")
    before = env.files
    assert "second overwrites 1 of the 2 files of first" in install("second").err
    assert (restore().code, env.files) == (0, before)


@pytest.mark.parametrize("folder", ["whl/cu126", "files"])
@pytest.mark.thorough
def test_large_files_are_held_only_if_no_public_index_has_them(install, restore, env, vendors, folder):
    blob = random.Random(0).randbytes(1000) * 6000
    files = {f"torchao/{name}.bin": name.encode() + blob for name in "abcd"}
    env.put(
        vendors,
        "torchao==1.0",
        "-f",
        vendors.add(wheel("torchao", "1.0", files=files), folder)
        .rpartition("/")[0]
        .replace("/files", "/simple")
        + "/torchao/",
    )
    vendors.add(wheel("torchao", "2.0"))
    patched = env.site / "torchao/d.bin"
    patched.unlink()  # uv links it to its cache.
    patched.write_bytes(b"D" + blob)
    before = env.files
    ran = install("-U torchao --gpu none --format json")
    assert ran.json["undo_bytes"] == held(env)
    assert round(held(env) / len(blob)) == (1 if folder.startswith("whl") else 4)
    vendors.fail(r"torchao-1\.0", 404, times=1)
    if folder.startswith("whl"):
        assert (restore().code, env.versions["torchao"]) == (4, "2.0")
    assert (restore().code, env.files) == (0, before)


def test_discard_and_no_cache_hold_nothing(install, restore, env, index, monkeypatch):
    env.put(index, "numpy<2", "scipy<1.13", "triton<2.1")
    assert install("-U numpy").code == 0
    assert "Freed" in restore("--discard").out
    assert install("-U scipy --no-cache").code == 0
    assert not list(env.site.glob(".archpin*"))
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    assert install("-U triton --gpu none").code == 0
    assert (restore().code, env.versions["triton"]) == (0, "2.0.0")


@pytest.mark.thorough
def test_the_history_is_bounded_and_a_damaged_entry_blocks_only_itself(install, restore, env, index):
    for version in range(12):
        index.add(wheel("often", f"{version}"))
        ran = install(f"often=={version}")
    assert "Only the last 10 changes" in ran.err
    assert len(os.listdir(env.site / ".archpin")) == 10
    (env.site / ".archpin/12/change.json").write_text("{")
    assert install("tqdm").code == restore().code == 0
    assert "--discard" in restore().err


def journal_of_0_1_0(env, finished):
    before = {"torch": "torch===2.14.1", "torchvision": "torchvision===0.29.1", "triton": "triton===3.8.0"}
    for name, version in (("cudnn", "9.24.0.43"), ("cusparselt", "0.7.1"), ("nccl", "2.28.9")):
        before |= {f"nvidia-{name}-cu13": f"nvidia-{name}-cu13==={version}", f"nvidia-{name}-cu12": ""}
    remove = [name for name in before if "cu13" in name]
    data = {
        "before": before,
        "install": sorted(before.keys() - remove),
        "remove": remove,
        "finished": finished,
    }
    Path(env.site, ".archpin-journal.json").write_text(json.dumps({"format": 1, **data}, indent=1))


def test_a_journal_of_format_1_restores_after_the_newer_changes(install, restore, env, index):
    env.put(index, "torch==2.7.1", "torchvision==0.22.1")
    journal_of_0_1_0(env, finished=True)
    assert install("tqdm").code == restore().code == restore().code == 0
    assert (env.versions["torch"], env.versions["torchvision"]) == ("2.14.1", "0.29.1")
    assert not [name for name in env.versions if "cu12" in name or name == "tqdm"]
    env.uv("check")
    assert restore().code == 2


def test_an_unfinished_journal_of_format_1_is_reported_and_rolled_back(archpin, install, env, index):
    env.put(index, "torch==2.14.1", "torchvision==0.29.1")
    before = env.versions
    env.put(index, "nvidia-cudnn-cu12==9.5.1.17")
    (env.site / "torch").rename(env.site / "~orch")
    journal_of_0_1_0(env, finished=False)
    assert "was interrupted" in archpin(f"check --static --gpu none --python {env}").out
    assert install("tqdm").code == 0
    assert env.versions == before | {"tqdm": "4.70.2"}
    assert ((env.site / "torch/version.py").exists(), (env.site / "~orch").exists()) == (True, False)
    assert b"9.24.0.43" in (env.site / "nvidia/cudnn/lib/libcudnn.so.9").read_bytes()
