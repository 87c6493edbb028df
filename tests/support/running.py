"""Run archpin, pip and uv as a user would, and look at the result."""

import json
import shlex
import shutil
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest
from uv import find_uv_bin

ARCHPIN = [sys.executable, "-m", "archpin"]
UV = [find_uv_bin(), "--no-config"]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def versions(self):
        assert self.code == 0, self.text
        return {package["name"]: package["version"] for package in self.json["packages"]}


def spawn(*command, **settings):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, stdin=subprocess.DEVNULL, **settings
    )
    return Ran(done.returncode, done.stdout, done.stderr)


def require(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def succeed(*command, **settings):
    if command[0] in ("bash", "cc", "git", "openssl"):
        require(command[0])
    ran = spawn(*command, **settings)
    assert ran.code == 0, ran.text
    return ran


class Venv:
    def __init__(self, path, python=None):
        if python:
            succeed(*UV, "venv", "--python", python, path)
        else:
            venv.create(path, symlinks=True)
        self.path, self.python = path, path / "bin/python"
        self.site = next(path.glob("lib/*/site-packages"))

    def __str__(self):
        return str(self.path)

    @property
    def versions(self):
        stems = (info.name.removesuffix(".dist-info").split("-") for info in self.site.glob("*.dist-info"))
        return {name.replace("_", "-").lower(): version for name, version in stems}

    @property
    def files(self):
        """The bytes and mode of every file but archpin's own, and every folder in site-packages."""
        paths = (path for path in self.path.rglob("*") if ".archpin" not in str(path.relative_to(self.path)))
        return {
            str(path.relative_to(self.path)): path.is_file() and (path.read_bytes(), path.stat().st_mode)
            for path in paths
            if not path.is_symlink() and path.name != ".lock"
        }

    @property
    def complaints(self):
        """What real pip finds wrong."""
        ran = spawn(sys.executable, "-m", "pip", "--python", self.python, "check")
        return set(ran.out.splitlines()) if ran.code else set()

    def pip(self, *arguments):
        return succeed(sys.executable, "-m", "pip", "--python", self.python, *arguments)

    def uv(self, *arguments):
        return succeed(*UV, "pip", *arguments, "--python", self.python)

    def put(self, index, *requirements):
        """Install with no thought for the GPU, as other tools do."""
        self.uv("install", "--default-index", index.simple, *requirements)


#: Runs archpin, and sends it a signal just before its Nth change to a file in the environment.
_SIGNALLED = """
import os, sys
number, left = int(sys.argv.pop(1)), [int(sys.argv.pop(1))]
def watch(event, arguments):
    if event in ("os.rename", "os.remove", "os.link") and "site-packages" in str(arguments[0]):
        left[0] -= 1
        if left[0] == 0:
            os.kill(os.getpid(), number)
sys.addaudithook(watch)
from archpin.cli.main import run
run()
"""


def signalled(number, moment, line):
    return spawn(sys.executable, "-c", _SIGNALLED, int(number), moment, *shlex.split(line))


def python(version):
    """An interpreter of that version, from PATH or from pyenv. Skips the test if there is none."""
    for found in (
        shutil.which(f"python{version}"),
        *Path.home().glob(f".pyenv/versions/{version}.*/bin/python"),
    ):
        if found and spawn(found, "-c", "").code == 0:
            return str(found)
    return pytest.skip(f"Python {version} is not installed")
