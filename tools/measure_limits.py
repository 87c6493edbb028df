"""Write indexes/measured.toml: the releases of popular packages that fail beside an old torch or JAX.

python tools/measure_limits.py [FRAMEWORK ...]

uv installs each package beside each framework release, and archpin's own trial runs with no network.
Where the newest fails, the newest that works is searched for. Linux only. It needs 40 GB and about an hour.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import tomli_w
from packaging.version import Version
from uv import find_uv_bin

from archpin.jobs.options import Options
from archpin.jobs.session import Session
from archpin.tables import FOLDER, rows_for, table
from archpin.target.python import Python, version_named
from archpin.validate import run
from archpin.validate.bisection import Tried, current_at, newest_working

#: The last releases for some GPU, driver or Python, each with a Python that it has wheels for.
STOPS = {
    "torch": {
        "2.14.1": "3.12",  # The last with CUDA 12, so for Maxwell, Pascal and Volta.
        "2.10.0": "3.12",  # PyPI's last for Volta, and for drivers before 580.
        "2.8.0": "3.12",  # Python 3.9.
        "2.7.1": "3.12",  # PyPI's last for Maxwell and Pascal. The last with CUDA 11.
        "2.6.0": "3.12",  # glibc 2.17.
        "2.4.1": "3.12",  # Python 3.8.
        "2.3.1": "3.12",  # The last with cuDNN 8, so for Kepler.
        "2.0.1": "3.11",  # PyPI's last for Kepler, and for drivers before 525.
    },
    "jax": {
        "0.12.1": "3.13",  # The last with CUDA 12.
        "0.10.2": "3.11",  # Python 3.11.
        "0.6.2": "3.11",  # Python 3.10.
        "0.4.30": "3.11",  # Python 3.9.
        "0.4.25": "3.11",  # The last with CUDA 11.
        "0.4.13": "3.11",  # Python 3.8.
    },
}
#: Each with its module. A package comes after those that it imports, whose limits then hold for it.
PACKAGES = {
    "torch": {
        "pyarrow": "pyarrow",  # Its newest needs NumPy 2, which an old torch rules out.
        "accelerate": "accelerate",
        "transformers": "transformers",
        "torchao": "torchao",
        "diffusers": "diffusers",
        "peft": "peft",
        "trl": "trl",
        "sentence-transformers": "sentence_transformers",
        "torchmetrics": "torchmetrics",
        "pytorch-lightning": "pytorch_lightning",
        "lightning": "lightning",
        "timm": "timm",
        "kornia": "kornia",
        "torch-geometric": "torch_geometric",
    },
    "jax": {
        "chex": "chex",
        "optax": "optax",
        "orbax-checkpoint": "orbax.checkpoint",
        "flax": "flax",
        "equinox": "equinox",
        "dm-haiku": "haiku",
        "numpyro": "numpyro",
    },
}
OUTPUT = FOLDER / "measured.toml"
HEADER = """\
# Written by tools/measure_limits.py. In each row, the first release in `versions` was installed beside the
# framework release in `adds` and failed its trial, as did the newest, and the release before it passed.
"""
UV = [find_uv_bin(), "--no-config", "--quiet"]


class Bench:
    """One environment, with one release of a framework."""

    def __init__(self, folder, session, framework, release):
        self.folder, self.python = folder, folder / "env/bin/python"
        self.sources = session.connect()
        self.target = Python(version_named(STOPS[framework][release])[0], session.targets.python.platform)
        self.base = [f"{framework}=={release}", *([f"jaxlib<={release}"] if framework == "jax" else [])]
        parts = [name for name in (framework, "jaxlib") if name.startswith(framework)]
        self.limits = [
            each for name in parts for row in rows_for("cap", name, Version(release)) for each in row["adds"]
        ]
        self.limits.append("setuptools<81")  # For pkg_resources.
        self.time = self.released(framework)[Version(release)]
        venv = ["venv", "--clear", "--python", STOPS[framework][release], folder / "env"]
        subprocess.run([*UV, *venv], check=True)

    def released(self, name):
        listing = self.sources.listings.of(name, self.target)
        usable = {version: files for version, files in listing.items() if not files[0].yanked}
        return {version: files[0].uploaded for version, files in usable.items() if not version.is_prerelease}

    def install(self, name, limit):
        """The version that uv picks, or None."""
        (self.folder / "limits.txt").write_text("\n".join(self.limits))
        flags = ["--python", self.python, "--exact", "--upgrade", "-c", self.folder / "limits.txt"]
        wheels = ["--only-binary", ":all:", "--no-binary", "jax"]
        command = [*UV, "pip", "install", *flags, *wheels, *self.base, "numpy", "setuptools", name + limit]
        if subprocess.run(command, capture_output=True).returncode:
            return None
        (info,) = self.folder.glob(f"env/lib/*/site-packages/{name.replace('-', '_')}-*.dist-info")
        return Version(info.stem.partition("-")[2])

    def failure(self, name, module):
        trials = table("trials")
        package = {"name": name, "module": module, "touch": trials["touch"].get(module, "")}
        settings = {
            "packages": [package | {"before": "", "requested": False, "libraries": [], "operation": ""}]
        }
        (given := self.folder / "settings.json").write_text(json.dumps(settings))
        scripts = run.SCRIPTS
        command = [self.python, scripts / "exercise.py", scripts / "import_packages.py", given]
        variables = trials["variables"] | {"PYTHONPYCACHEPREFIX": str(self.folder / "bytecode")}
        done = subprocess.run(
            ["unshare", "--net", "--map-root-user", *command], env=os.environ | variables, capture_output=True
        )
        results = run.interpret(name, done.stdout.decode(errors="replace"), "it crashed", aborted=False)
        return next((each.detail.splitlines()[0] for each in results if not each.ok), "")

    def first_failing(self, name, module):
        """The release after the newest that works, with its error. None if the newest works, or none does."""

        @cache
        def failure(version):
            return self.failure(name, module) if self.install(name, f"=={version}") else "not installable"

        newest = self.install(name, "")
        print(f"  uv picks {name} {newest}", flush=True)
        if not (newest and failure(newest)):
            return None
        dates = {version: date for version, date in self.released(name).items() if version < newest}
        older = list(dates)

        def attempt(version):
            if not failure(version):
                return Tried.WORKS
            return Tried.SAME_ERROR if failure(version) == failure(newest) else Tried.OTHER_ERROR

        good = newest_working(older, current_at(list(dates.values()), self.time), attempt)
        if not good:
            print(f"  no release of {name} was found to work: {failure(newest)}", flush=True)
            return None
        bad = [newest, *older][older.index(good)]
        self.limits.append(f"{name}<{bad}")
        return bad, failure(bad if failure(bad) != "not installable" else newest)


def measure(framework, folder, session):
    lowest = {}
    for release in STOPS[framework]:
        bench = Bench(folder, session, framework, release)
        for name, module in PACKAGES[framework].items():
            found = bench.first_failing(name, module)
            print(f"{framework} {release}: {name} {found or 'needs no limit'}", flush=True)
            # A row for a newer framework covers the older ones too.
            if found and (name not in lowest or found[0] < lowest[name]):
                lowest[name] = found[0]
                error = found[1].replace(str(folder), "").partition(" (/")[0][:160]
                adds = [f"{framework}>{release}"]
                yield {"package": name, "versions": f">={found[0]}", "adds": adds, "error": error}


def main():
    frameworks = sys.argv[1:] or list(STOPS)
    earlier = table("measured")["cap"] if OUTPUT.exists() else []
    rows = [row for row in earlier if row["adds"][0].partition(">")[0] not in frameworks]
    options = Options(torch_index="off", jax_index="off")
    with tempfile.TemporaryDirectory() as folder, Session(options, foreign=True) as session:
        for framework in frameworks:
            rows += measure(framework, Path(folder), session)
    rows.sort(key=lambda row: row["package"])
    blocks = (f"\n[[cap]]\n{tomli_w.dumps(row)}" for row in rows)
    OUTPUT.write_text(f"{HEADER}format = 1\n{''.join(blocks)}")


if __name__ == "__main__":
    main()
