"""One lock, or one pinned file, for several systems. Real uv and pip judge."""

import json
import re
from pathlib import Path

import pytest

from archpin import toml
from archpin.requirements import edit_txt, toml_edits
from tests.support.running import UV, succeed
from tests.support.wheels import wheel
from tests.test_pin_check import HEAD, on

thorough = pytest.mark.thorough
PLATFORMS = {"linux": "x86_64-manylinux_2_28", "windows": "windows", "macos": "macos"}


@pytest.fixture
def team(vendors):
    """An old cluster, a new desktop and a laptop."""
    machines = [
        {
            "platform": "manylinux_2_28_x86_64",
            "driver": "470",
            "gpus": [{"name": "K80", "capability": "6.0"}],
        },
        {
            "platform": "win_amd64",
            "driver": "580",
            "windows_driver": True,
            "gpus": [{"name": "RTX", "capability": "8.9"}],
        },
        {"platform": "macosx_14_0_arm64", "vendor": "apple", "gpus": [{"name": "M3", "capability": "1.0"}]},
    ]
    Path("team.json").write_text(json.dumps(machines))
    return "--machine team.json"


def planned(ran):
    assert ran.code == 0, ran.text
    systems = ran.json["files"][0]["systems"].values()
    return [{each["name"]: each["version"] for each in system["packages"]} for system in systems]


def installed_by_uv(index, env, name, platform):
    command = [
        *UV,
        "pip",
        "install",
        "--dry-run",
        "--default-index",
        index.simple,
        "--python",
        env,
        "-r",
        name,
    ]
    ran = succeed(*command, "--python-platform", PLATFORMS[platform])
    return dict(re.findall(r"(?m)^ \+ ([\w-]+)==(\S+)", ran.err))


@pytest.mark.parametrize("name", ["pylock.toml", pytest.param("lock.txt", marks=thorough)])
def test_each_system_gets_its_part_and_the_versions_agree(archpin, vendors, team, env, install, name):
    vendors.add(wheel("colorama", "1"))
    line = f"lock torch 'colorama; os_name == \"nt\"' -o {name}"
    plans = planned(archpin(f"{line} {team} --format json"))
    assert [each["torch"] for each in plans] == ["2.7.1+cu118", "2.7.1+cu128", "2.7.1"]
    assert [installed_by_uv(vendors, env, name, platform) for platform in PLATFORMS] == plans
    assert archpin(f"{line} --check").code == 0
    assert (install(f"-r {name}").code, env.versions) == (0, plans[0])


@thorough
def test_pip_installs_its_part(archpin, vendors, team, env):
    plans = planned(archpin(f"lock torch -o lock.txt {team} --format json"))
    env.pip("install", "-r", "lock.txt")
    assert env.versions == plans[0]


def test_named_gpus_are_for_every_system_but_a_mac(archpin, vendors, resolve):
    ran = archpin("lock torch --gpu P100 --platform linux --platform windows --platform macos --format json")
    assert [each["torch"] for each in planned(ran)] == ["2.14.1+cu126", "2.14.1+cu126", "2.14.1"]
    lock = toml.loads(Path("pylock.toml").read_text())
    assert (lock["tool"]["archpin"]["format"], len(lock["environments"])) == (2, 3)
    assert ["marker" in each for each in lock["packages"] if each["name"] == "sympy"] == [False]
    assert resolve("-r pylock.toml --platform macos").versions["torch"] == "2.14.1"
    assert resolve("-r pylock.toml").versions["torch"] == "2.14.1+cu126"
    assert archpin("lock torch --split --gpu P100 --platform linux --platform windows").code == 2


def test_versions_differ_where_they_must(archpin, vendors, team):
    Path("team.json").write_text(Path("team.json").read_text().replace("8.9", "12.0").replace("6.0", "3.7"))
    linux, windows, _ = planned(archpin(f"lock torch {team} --format json"))
    assert (linux["torch"][:4], windows["torch"][:4]) == ("2.3.", "2.14")
    assert archpin("lock torch --check").code == 0


@pytest.mark.parametrize("name", ["requirements.txt", pytest.param("pyproject.toml", marks=thorough)])
def test_a_pinned_file_gives_each_system_its_plan(archpin, vendors, team, name):
    is_toml = name.endswith("toml")
    text = HEAD + 'dependencies = ["torch>=2", "tqdm"]\n' if is_toml else "# ours\ntorch>=2  # why\ntqdm\n"
    Path(name).write_text(text)
    plans = planned(archpin(f"pin {name} {team} --format json"))
    assert [on(vendors, platform, name) for platform in PLATFORMS.values()] == plans
    assert archpin(f"pin {name} --check").code == 0
    pinned = Path(name).read_text()
    assert (
        toml_edits.unpin(toml.loads(pinned)) == toml.loads(text)
        if is_toml
        else edit_txt.unpin(pinned) == text
    )
