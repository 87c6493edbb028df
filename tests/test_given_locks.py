"""What repositories have: uv.lock, poetry.lock, scripts with their own metadata, and other formats."""

import os
import sys
from pathlib import Path

import pytest

from archpin import toml
from tests.support.running import UV, succeed
from tests.support.wheels import project, save, wheel

thorough = pytest.mark.thorough
APP = """[project]
name = "app"
version = "1"
requires-python = ">=3.10"
dependencies = ["torch<2.11", "torchvision", "tqdm; sys_platform == 'win32'"]
optional-dependencies = { maths = ["scipy"] }
"""
SCRIPT = '#!/usr/bin/env python\n# /// script\n# requires-python = ">=3.10"\n# dependencies = [\n#   "torch>=2",  # why\n# ]\n# ///\nimport torch\nprint(torch.__version__)\n'


@pytest.fixture
def uv(index):
    variables = os.environ | {"UV_DEFAULT_INDEX": index.simple, "UV_PYTHON": sys.executable}
    return lambda *arguments: succeed(*UV, *arguments, env=variables)


@pytest.fixture
def uv_lock(uv):
    Path("pyproject.toml").write_text(APP)
    uv("lock")


def test_a_uv_lock_is_judged_as_it_stands(uv_lock, resolve, install, env, index):
    index.add(wheel("sympy", "9"))
    versions = resolve("-r uv.lock --gpu A100").versions
    assert (versions["torch"], versions["sympy"], {"tqdm", "scipy", "app"} & versions.keys()) == (
        "2.10.0",
        "1.14.0",
        set(),
    )
    assert "scipy" in resolve("uv.lock --extra maths --gpu A100").versions
    assert (install("-r uv.lock --gpu A100").code, env.versions) == (0, versions)


def test_a_lock_that_cannot_run_names_the_smallest_change_and_following_it_works(
    uv_lock, uv, archpin, resolve
):
    ran = resolve("-r uv.lock --gpu P100")
    assert (ran.code, "uv.lock cannot run on Tesla P100" in ran.err) == (3, True)
    assert "the smallest change: torch 2.10.0 to 2.7.1, torchvision 0.25.0 to 0.22.1" in ran.err
    assert archpin("pin uv.lock --gpu P100").code == 0
    uv("lock")
    assert resolve("-r uv.lock --gpu P100").versions["torch"] == "2.7.1"


def test_another_build_is_a_smaller_change_than_another_version(uv_lock, resolve, vendors):
    assert "torch 2.10.0 to 2.10.0+cu126" in resolve("-r uv.lock --gpu P100").err


def test_a_locked_jax_without_its_plugin_needs_it_added(uv, resolve):
    Path("pyproject.toml").write_text(APP.replace('"torch<2.11", "torchvision"', '"jax"'))
    uv("lock")
    assert "adding jax-cuda13-plugin 0.12.2" in resolve("-r uv.lock --gpu A100").err


def test_pin_keeps_the_torch_of_the_lock_beside_it(uv, archpin):
    Path("pyproject.toml").write_text(APP.replace("<2.11", "<2.8"))
    uv("lock")
    Path("pyproject.toml").write_text(APP)
    assert archpin("pin pyproject.toml --gpu A100").code == 0
    assert "torch==2.7.1" in Path("pyproject.toml").read_text()


@thorough
def test_a_uv_lock_elsewhere_with_local_and_unhashed_packages(uv, resolve):
    project("repo/part", "part", "1", tables="")
    save(wheel("local", "1"), "repo/wheels")
    sources = '[tool.uv.sources]\npart = { path = "part" }\n'
    Path("repo/pyproject.toml").write_text(
        APP.replace('"torch<2.11", "torchvision"', '"part", "local"') + sources
    )
    uv("lock", "--project", "repo", "--find-links", Path("repo/wheels").absolute())
    assert resolve("-r repo/uv.lock").versions == {"local": "1", "part": "1"}
    Path("repo/uv.lock").write_text("version = 1\n<<<<<<< HEAD\n")
    assert resolve("-r repo/uv.lock").code == 2


@pytest.mark.pypi
@pytest.mark.parametrize("poetry", ["", "<2"])
def test_a_poetry_lock_gives_what_poetry_installs(poetry, tool, vendors, resolve, env, tmp_path):
    Path("pyproject.toml").write_text(
        '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.10"\n'
        'torch = { version = "2.10.0+cu128", source = "pt" }\ntqdm = { version = "*", platform = "win32" }\n'
        'scipy = { version = "*", optional = true }\n[tool.poetry.extras]\nmaths = ["scipy"]\n'
        '[tool.poetry.group.dev.dependencies]\nnumpy = "<2"\n'
        f'[[tool.poetry.source]]\nname = "main"\nurl = "{vendors.simple}"\n'
        f'[[tool.poetry.source]]\nname = "pt"\nurl = "{vendors.torch}/cu128"\npriority = "explicit"\n'
    )
    variables = {"VIRTUAL_ENV": str(env), "HOME": str(tmp_path), "POETRY_KEYRING_ENABLED": "false"}
    succeed(tool("poetry", poetry), "install", "--extras=maths", env=os.environ | variables)
    assert resolve("-r poetry.lock --extra maths --gpu A100").versions == env.versions
    assert "scipy" not in resolve("-r poetry.lock --gpu A100").versions
    assert "torch 2.10.0+cu128 to 2.10.0+cu126" in resolve("-r poetry.lock --gpu P100").err


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_script_is_resolved_and_pinned_for_uv_run(archpin, resolve, vendors, uv, newline):
    Path("train.py").write_bytes(SCRIPT.replace("\n", newline).encode())
    assert resolve("-r train.py --gpu P100").versions["torch"] == "2.14.1+cu126"
    assert (archpin("pin train.py --gpu P100").code, archpin("pin train.py --check").code) == (0, 0)
    pinned = Path("train.py").read_bytes().decode()
    assert pinned.endswith(SCRIPT[SCRIPT.index("# ///\n") :].replace("\n", newline))
    assert (pinned.count(newline), "# why" in pinned) == (pinned.count("\n"), True)
    assert uv("run", "train.py").out.strip() == "2.14.1+cu126"


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("environment.yml", "dependencies: [pytorch]", "a conda environment"),
        ("Pipfile", "[packages]", "pipenv requirements"),
        ("my paper.ipynb", "{}", "a Jupyter notebook"),
        ("train.py", "import torch", "has no `# /// script` block"),
        ("train.py", SCRIPT.replace("# ]", "]"), "is not well formed"),
        ("poetry.lock", "a = 1", "not Poetry's lock"),
        ("uv.lock", "version = 1", "only beside its pyproject.toml"),
    ],
)
def test_other_files_are_named_for_what_they_are(archpin, name, text, said):
    Path(name).write_text(text)
    ran = archpin("resolve -r", name)
    assert (ran.code, said in ran.err) == (2, True)


def test_python_37_is_a_target(archpin, index):
    for version, tag in (("1", "cp37-cp37m-manylinux1_x86_64"), ("2", "cp38-cp38-manylinux1_x86_64")):
        index.add(wheel("old", version, tag=tag))
    assert archpin("lock old --python-version 3.7 --platform linux").code == 0
    lock = toml.loads(Path("pylock.toml").read_text())
    assert (lock["requires-python"], lock["packages"][0]["version"]) == ("==3.7.*", "1")
