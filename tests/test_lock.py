"""Locks: writing them, installing them with and without archpin, and fleets."""

import json
import re
from pathlib import Path

import pytest

from archpin import toml
from tests.support.running import UV, succeed
from tests.support.wheels import wheel


def read(name="pylock.toml"):
    return toml.loads(Path(name).read_text())


def locked(name="pylock.toml"):
    return {package["name"]: package["version"] for package in read(name)["packages"]}


@pytest.mark.parametrize("name", ["pylock.toml", "locked.txt"])
@pytest.mark.parametrize("tool", ["pip", "uv", "archpin"])
@pytest.mark.thorough
def test_each_installer_gets_exactly_the_locked_builds(archpin, install, env, vendors, name, tool):
    ran = archpin(f"lock torch torchvision jax --gpu P100 -o {name} --format json")
    planned = {package["name"]: package["version"] for package in ran.json["files"][0]["packages"]}
    assert planned["torch"] == "2.14.1+cu126"
    if tool == "archpin":
        assert install(f"-r {name} --gpu P100").code == 0
    else:
        getattr(env, tool)("install", "-r", name)
    assert env.versions == planned


def test_records_targets_reach_and_driver_in_the_same_bytes_each_time(archpin):
    assert archpin("lock torch --gpu V100,A100 --driver 535").code == 0
    first, record = Path("pylock.toml").read_bytes(), read()["tool"]["archpin"]
    assert [target["gpus"][0]["name"] for target in record["targets"]] == ["V100", "A100"]
    assert record["runs-on"][:4] == ["sm_70", "sm_75", "sm_80", "sm_86"]
    assert (record["format"], record["lowest-driver"]) == (1, "525.60.13")
    Path("pylock.toml").unlink()
    archpin("lock torch --gpu V100,A100 --driver 535 --no-cache")
    assert Path("pylock.toml").read_bytes() == first


@pytest.mark.parametrize("name", ["pylock.toml", "locked.txt"])
def test_keeps_versions_until_asked_and_check_tells_ci(archpin, index, name):
    lock = f"lock torch tqdm -o {name}"
    archpin(f"{lock} --gpu V100")
    index.add(wheel("tqdm", "5.0"))
    index.add(wheel("sympy", "2.0"))
    assert archpin(f"{lock} --check").code == 0  # The targets are those that it records.
    before = Path(name).read_text()
    assert archpin(f"{lock} numpy --check").code == archpin(f"{lock} --gpu P100 --check").code == 1
    assert Path(name).read_text() == before
    archpin(f"{lock} --upgrade-package tqdm")
    assert ("5.0" in Path(name).read_text(), "1.14.0" in Path(name).read_text()) == (True, True)
    archpin(f"{lock} -U")
    assert "1.14.0" not in Path(name).read_text()


def test_computes_hashes_that_the_index_lacks(archpin, vendors):
    archpin("lock torch --gpu P100")
    with_hashes = read()["packages"]
    vendors.hashes = False
    archpin("lock torch --gpu P100 --no-cache")
    assert read()["packages"] == with_hashes


def test_locks_a_project_with_extras_and_groups(archpin):
    Path("pyproject.toml").write_text(
        '[project]\nname = "demo"\nversion = "1"\ndependencies = ["tqdm"]\n'
        '[project.optional-dependencies]\ngpu = ["torch"]\nall = ["demo[gpu]"]\n'
        '[dependency-groups]\nbase = ["scipy"]\ndev = [{include-group = "base"}]\n'
        '[tool.archpin]\ngpu = ["V100"]\n'
    )
    assert archpin("lock").code == 0
    assert list(locked()) == ["tqdm"]
    archpin("lock --extra all --group dev")
    assert (locked()["torch"], "scipy" in locked()) == ("2.10.0", True)


def test_never_overwrites_a_file_that_is_not_a_lock(archpin):
    Path("requirements.txt").write_text("torch  # mine\n")
    assert archpin("lock -r requirements.txt -o requirements.txt --gpu T4").code == 2
    assert archpin("lock torch -o requirements.txt --gpu T4").code == 2
    assert Path("requirements.txt").read_text() == "torch  # mine\n"


@pytest.mark.parametrize(
    ("tool", "request_", "gpu", "says"),
    [
        ("uv", "torch", "P100", "no code for Tesla P100"),
        ("pip", "torch==2.15.0", "H100 --driver 535", "needs driver 580"),
        ("uv", "jax[cuda12]", "V100", "nvidia-cudnn-cu12 9.29.0.40"),
        ("uv", "jax", "H100", "no CUDA plugin"),
        ("uv", "torch==2.7.1\ntorchaudio", "H100", "torchaudio 2.11.0"),
    ],
)
@pytest.mark.thorough
def test_another_tools_lock_is_checked_before_any_download(install, env, index, tool, request_, gpu, says):
    Path("in.txt").write_text(request_)
    if tool == "uv":
        succeed(
            *UV,
            "pip",
            "compile",
            "in.txt",
            "-o",
            "pylock.toml",
            "--default-index",
            index.simple,
            "--python",
            env.python,
        )
    else:
        env.pip("lock", "-r", "in.txt")
    index.log.clear()
    ran = install(f"-r pylock.toml --gpu {gpu}")
    assert (ran.code, env.versions) == (3, {})
    assert says in ran.err
    assert all("Range" in headers for _, headers in index.requests(r"\.whl$"))


def test_a_lock_says_what_it_is_for_where_there_is_no_gpu(archpin, install, env):
    archpin("lock torch --gpu V100")
    assert install("-r pylock.toml").code == 0
    assert env.versions["torch"] == "2.10.0"


def test_a_fleet_that_no_set_covers_is_split_and_each_node_takes_its_own(archpin, install, env):
    nodes = {"old": ("6.1", "535"), "volta": ("7.0", "535"), "hopper": ("9.0", "580"), "new": ("12.0", "580")}
    profiles = (
        {"name": name, "gpus": [{"name": "GPU", "capability": gpu}], "driver": driver}
        for name, (gpu, driver) in nodes.items()
    )
    Path("nodes.json").write_text("\n".join(map(json.dumps, profiles)))
    ran = archpin("lock torch --machine nodes.json")
    assert ran.code == 3
    assert re.search(r"old and new|new and old", ran.err), ran.err
    assert archpin("lock torch --machine nodes.json --split").code == 0
    names = sorted(path.name for path in Path().glob("pylock.*.toml"))
    assert [locked(name)["torch"] for name in names] == ["2.16.0", "2.7.1"]
    assert archpin("lock torch --split --check").code == 0
    assert install(f"-r {' '.join(names)} --gpu 'RTX 5090' --driver 580").code == 0
    assert env.versions["torch"] == "2.16.0"
    assert install(f"{' '.join(names)} --gpu V100 --driver 535").code == 0
    assert env.versions["torch"] == "2.7.1"
    assert install(f"{' '.join(names)} --gpu K80").code == 3


def test_an_outage_stops_a_lock_only_if_it_could_change_it(archpin, resolve, vendors):
    vendors.fail("^/whl", 503)
    ran = resolve("torch --gpu P100")
    assert ran.versions["torch"] == "2.7.1"
    assert "A newer or better build may be there" in ran.err
    assert archpin("lock torch --gpu P100").code == 4
    assert not Path("pylock.toml").exists()
    assert archpin("lock torch --gpu H100").code == 0
    assert archpin("resolve torch==2.10.0 --gpu P100").code == 4


@pytest.mark.parametrize(
    "record",
    ['"format": 1, "targets": 5', '"format": 1, "platform": 5', '"format": 2, "systems": []', '"format": 2'],
)
def test_a_record_of_the_wrong_form_is_bad_input(archpin, record):
    Path("r.txt").write_text(f"torch\n# archpin: {{{record}}}\n")
    assert archpin("pin r.txt --gpu T4").code == 2


@pytest.mark.parametrize("edit", ["{in = []}", f'{{key = "{"k" * 2000}"}}'], ids=["empty", "endless"])
def test_a_recorded_edit_with_a_bad_address_is_bad_input(archpin, edit):
    Path("pyproject.toml").write_text(
        f'[project]\nname = "a"\n[tool.archpin.pinned]\nformat = 1\nedits = [{edit}]\n'
    )
    assert "has a value of the wrong form" in archpin("pin pyproject.toml --gpu T4").err
