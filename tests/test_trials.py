"""After an install, every package that matters is tried, and a failed import is cured by other releases."""

import random
from pathlib import Path

import pytest

from archpin import api
from archpin.jobs import cures
from archpin.validate import bisection
from archpin.validate.bisection import Tried, newest_working
from archpin.validate.modules import main_module
from tests.support.compiled import module, shared, torch_exporting
from tests.support.running import succeed
from tests.support.wheels import project, wheel
from tests.support.world import OLD

thorough = pytest.mark.thorough
T4 = "--gpu T4 --driver 550"
TOO_NEW = "from torch import of_tomorrow\n"
LAZY = "__all__ = ['Trainer']\ndef __getattr__(name):\n    if name not in __all__: raise AttributeError(name)\n    %s"


@pytest.fixture
def run(archpin, env):
    return lambda line: archpin(f"{line} --python {env}")


@pytest.fixture
def stack(index):
    """`app` imports `quant`, whose releases from 5 on are too new for this torch."""
    index.add(torch_exporting("3.0.0"), time="2024-03-15T00:00:00Z")
    index.add(module("app", "1", "import quant", ["quant"]))
    for version in range(1, 10):
        body = TOO_NEW if version >= 5 else "raise RuntimeError('ancient')" if version == 1 else ""
        index.add(module("quant", str(version), body, ["torch"]), time=f"2024-0{version}-01T00:00:00Z")


def test_the_newest_release_that_imports_is_found_and_it_is_all_one_change(run, env, stack):
    before = env.files
    ran = run(f"install app {T4}")
    assert (ran.code, env.versions["quant"], "quant<=4" in ran.err, "of_tomorrow" in ran.err) == (
        0,
        "4",
        True,
        True,
    ), ran.text
    succeed(env.python, "-c", "import app")
    assert run("restore").code == 0
    assert env.files == before


def test_a_pinned_culprit_is_left_alone_and_the_install_fails(run, env, stack):
    ran = run(f"install app quant==7 {T4}")
    assert (
        ran.code,
        "quant failed to import" in ran.out,
        "of_tomorrow" in ran.out,
        env.versions["quant"],
    ) == (1, True, True, "7")


@thorough
def test_check_is_not_ok_until_it_has_cured_the_import(run, env, index, stack):
    env.put(index, "app")
    assert run(f"check --static {T4}").code == 0
    assert "fine" not in run(f"check --static {T4}").out
    assert run(f"check {T4} --format json").json["ok"] is False
    ran = run(f"check --fix --dry-run {T4}")
    assert ("quant<=4" in ran.err, env.versions["quant"]) == (True, "9")
    assert api.check(fix=True, gpu="T4", driver="550", python=env.path).downgraded == ["quant"]
    succeed(env.python, "-c", "import app")


@thorough
def test_a_validated_lock_has_the_cure_and_a_failed_one_is_not_written(archpin, env, stack):
    ran = archpin(f"lock app quant==7 --validate {T4}")
    assert (ran.code, "of_tomorrow" in ran.err, Path("pylock.toml").exists()) == (1, True, False)
    assert archpin(f"lock app --validate {T4} --platform win_amd64").code in (2, 3)
    assert "quant<=4" in archpin(f"lock app --validate {T4}").err
    env.uv("install", "-r", "pylock.toml")
    succeed(env.python, "-c", "import app")
    assert archpin(f"lock app --check {T4}").code == 0


@thorough
def test_two_culprits_and_a_dependency_that_dropped_a_name(run, env, index, stack):
    index.add(
        module("legacy", "1", "import quant\nfrom hub import download", ["quant", "hub"]),
        time="2020-06-01T00:00:00Z",
    )
    for version in range(1, 8):
        index.add(
            module("hub", str(version), "download = 1" * (version < 4)),
            time=f"{2018 + version}-01-01T00:00:00Z",
        )
    assert run(f"install legacy {T4}").code == 0
    assert (env.versions["quant"], env.versions["hub"]) == ("4", "3")


@thorough
def test_a_later_dependency_goes_back_before_the_package_that_it_broke(run, env, index):
    for version, time in (("1", "2019"), ("2", "2021")):
        index.add(
            module(
                "flow",
                version,
                "import arrays; arrays.f.tag = 1" * (version == "2"),
                ["arrays", "tqdm", "other"],
            ),
            time=f"{time}-01-01T00:00:00Z",
        )
    for version in range(1, 6):
        time = f"{2018 + version}-06-01T00:00:00Z"
        index.add(module("arrays", str(version), "f = len" if version > 3 else "def f(): pass"), time=time)
        index.add(module("other", str(version), ""), time=time)
    assert run("install flow").code == 0
    assert [env.versions[name] for name in ("flow", "arrays", "other")] == ["2", "3", "5"]


@thorough
def test_the_framework_goes_back_if_it_has_dropped_a_name(run, env, index):
    for minor in range(6):
        index.add(
            torch_exporting(f"3.{minor}.0", body="_six = 1" * (minor < 3)), time=f"202{minor}-01-01T00:00:00Z"
        )
    index.add(module("paper", "1", "from torch import _six", ["torch"]), time="2021-06-01T00:00:00Z")
    assert (run(f"install paper {T4}").code, env.versions["torch"]) == (0, "3.2.0")


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_window_of_working_releases_is_found_from_any_guess(seed):
    chance, missed = random.Random(seed), 0
    for _ in range(300):
        count = chance.randint(1, 50)
        first, tried = chance.randrange(count), []
        last = first + chance.randint(2, 20)

        def attempt(at, first=first, last=last, tried=tried):
            tried.append(at)
            return Tried.SAME_ERROR if at < first else Tried.WORKS if at <= last else Tried.OTHER_ERROR

        found = newest_working(range(count), chance.randrange(count), attempt)
        assert (found in (first, None), len(tried) <= bisection.TRIES) == (True, True)
        missed += found is None
    assert missed <= 3


@thorough
def test_the_search_ends_within_its_stated_tries(run, index, tmp_path):
    for version in range(1, 200):
        index.add(
            module("hopeless", str(version), f"open({str(tmp_path / 'tries')!r}, 'a').write('x'); 1 / 0")
        )
    ran = run("install hopeless")
    assert (ran.code, "No other release" in ran.err) == (1, True)
    assert 1 < len((tmp_path / "tries").read_text()) <= 1 + cures.TRIES


@thorough
def test_a_known_missing_module_is_added_and_no_other(run, env, index):
    index.add(
        wheel("setuptools", "80.0", files={"pkg_resources/__init__.py": "", "setuptools/__init__.py": ""})
    )
    for name, missing in (("old", "pkg_resources"), ("careless", "tqdm")):
        index.add(module(name, "1", f"import {missing}"))
    assert (run("install old").code, run("install careless").code, "tqdm" in env.versions) == (0, 1, False)


@pytest.mark.thorough
def test_each_package_gets_its_own_verdict_whatever_the_others_do(run, index):
    bodies = {
        "aborts": "import os; os.abort()",
        "breaks_json": "import json, sys; sys.modules['csv'] = None",
        "csv_user": "import csv",
        "exits": "raise SystemExit(0)",
        "gpu_only": "raise OSError('libcuda.so.1: cannot open shared object file: No such file or directory')",
        "lazy_broken": LAZY % "from json import of_tomorrow",
        "lazy_optional": LAZY % "import not_installed",
        "offline": "import os, sys; assert os.environ['HF_HUB_OFFLINE'] == os.environ['DO_NOT_TRACK'] == '1' and not sys.argv[1:]",
        "viewer": "import ctypes; ctypes.CDLL('libnowhere.so.3')",
    }
    for name, body in bodies.items():
        index.add(module(name, "1", body))
    ran = run(f"install {' '.join(f'{name}==1' for name in bodies)} --format json")
    found = {each["package"]: each for each in ran.json["findings"]}
    assert (ran.code, sorted(found), ran.json["untried"]) == (
        1,
        ["aborts", "exits", "lazy-broken", "viewer"],
        ["gpu-only"],
    )
    assert "system library libnowhere.so.3 is missing" in found["viewer"]["message"]


@pytest.mark.parametrize(("needed", "code"), [("libcuda.so.1", 0), ("libmpi_nowhere.so.40", 1)])
@pytest.mark.thorough
def test_a_library_that_the_import_does_not_load_is_loaded(run, index, needed, code):
    index.add(
        wheel(
            "late-gpu",
            "1",
            files={"late/__init__.py": "", "late/kernels.so": shared(targets=OLD, links=(needed,))},
        )
    )
    index.add(wheel("user", "1", ["late-gpu"]))
    ran = run(f"install user {T4}")
    assert (ran.code, needed in ran.out) == (code, bool(code)), ran.text


@thorough
def test_an_editable_project_is_tried_and_a_broken_bystander_is_only_named(run, env, index, stack):
    assert run(f"install -e {project('mine', 'mine', '1')}").code == 0
    index.add(torch_exporting("3.1.0", body="of_tomorrow = 1"))
    env.put(index, "app")
    ran = run(f"install torch==3.0.0 {T4}")
    assert (ran.code, "warning: quant failed to import" in ran.out) == (0, True)


@pytest.mark.parametrize(
    ("name", "paths", "expected"),
    [
        ("pillow", "PIL/__init__.py PIL/Image.py pillow.libs/libz.so", "PIL"),
        (
            "orbax-checkpoint",
            "orbax/checkpoint/__init__.py orbax/checkpoint/a/__init__.py",
            "orbax.checkpoint",
        ),
        ("tool", "tests/__init__.py tests/a.py tests/b.py setup.py real/__init__.py", "real"),
        ("six", "six.py", "six"),
        ("ujson", "ujson.cpython-312-x86_64-linux-gnu.so", "ujson"),
        ("pytest", "_pytest/__init__.py _pytest/a.py py.py pytest/__init__.py", "pytest"),
        ("types-six", "six-stubs/__init__.pyi", None),
        ("ninja", "../../../bin/ninja.py", None),
    ],
)
def test_the_module_that_stands_for_a_package(name, paths, expected):
    assert main_module(name, paths.split()) == expected
