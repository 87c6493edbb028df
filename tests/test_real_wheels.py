"""Resolution against PyPI itself, by range reads."""

import re
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from archpin import limits, toml
from archpin.frameworks.torch.plugin import PLUGIN
from archpin.jobs.options import Options
from archpin.jobs.session import Session
from archpin.plugins.packages import Release
from archpin.wheels import catalog, observations
from tests.support.running import Venv, succeed
from tests.support.wheels import library, wheel
from tests.support.world import DATA

CASES = [case for path in sorted(DATA.glob("cases*.toml")) for case in toml.loads(path.read_text())["case"]]
LINUX = "--platform manylinux_2_28_x86_64"
each_case = pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])


@pytest.mark.pypi
@each_case
def test_case(resolve, case):
    ran = resolve(f"{LINUX} {case['args']}")
    assert ran.code == case.get("exit", 0), ran.text
    assert [text for text in case.get("says", ()) if text not in ran.text] == []
    for name, specifier in case.get("picks", {}).items():
        assert ran.versions[name] in SpecifierSet(specifier), name
    assert not [name for name in case.get("absent", ()) if name in ran.versions]


@pytest.mark.slow
@each_case
def test_the_answer_is_the_same_without_the_catalog(resolve, case, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "REMEDY_BYTES", 10**12)
    with_it = resolve(f"{LINUX} {case['args']} --no-cache")
    monkeypatch.setattr(catalog, "SHIPPED", tmp_path / "none")
    assert resolve(f"{LINUX} {case['args']} --no-cache").out == with_it.out


@pytest.mark.pypi
@pytest.mark.parametrize(
    ("version", "cuda", "first"), [("2.8.0", "12.8", "sm_70"), ("2.16.0", "13.2", "sm_75")]
)
def test_a_torch_wheel_costs_two_percent_or_with_the_catalog_nothing(
    archpin, monkeypatch, tmp_path, version, cuda, first
):
    ask = f"inspect torch=={version} --python-version 3.12 {LINUX} --format json --no-cache"
    assert archpin(ask).json["bytes_read"] == 0
    monkeypatch.setattr(catalog, "SHIPPED", tmp_path / "none")
    found = archpin(ask).json
    assert (found["cuda"], found["targets"][0]) == (cuda, first)
    assert 0 < found["bytes_read"] < 0.02 * 547_000_000


@pytest.mark.pypi
def test_the_symbols_of_an_unknown_torch_cost_two_percent_and_equal_the_digests():
    with Session(Options(python_version="3.12", platform=["linux"]), foreign=True) as session:
        sources, python = session.connect(), session.targets.python
        (file,) = sources.listings.of("torch", python)[Version("2.16.0")]
        found = sources.reader.wheels.observe(file, observations.exports(PLUGIN))
        assert sources.client.received < 0.02 * file.size
    shipped = PLUGIN.known_exports(Release("torch", file.version), python)
    assert (len(found) > 40_000, all(each in shipped for each in found)) == (True, True)


@pytest.mark.pypi
def test_extensions_are_planned_without_a_build(resolve):
    found = resolve(f"flash-attn torch-scatter --gpu A100 {LINUX}").versions
    assert ("einops" in found, Version(found["torch"]) < Version("2.14")) == (True, True)


@pytest.mark.pypi
def test_windows_dlls(archpin):
    found = archpin("inspect bitsandbytes==0.51.0 --platform win_amd64 --format json").json
    assert (found["gpus"]["sm_52"], found["gpus"]["sm_60"], found["gpus"]["sm_120"]) == (
        "cannot",
        "runs",
        "runs",
    )


@pytest.mark.pypi
def test_old_jax_from_a_stand_in_for_its_page(resolve, index):
    files = {"jaxlib/xla_extension.so": library("52 60 70 80 90 compute_90")}
    index.add(wheel("jaxlib", "0.4.13+cuda12.cudnn89", ["numpy", "scipy", "ml-dtypes"], files), "jax/cuda12")
    ran = resolve(f"jax==0.4.13 --gpu H100 --driver 535.161.08 --python-version 3.8 --jax-index {index.jax}")
    assert ran.versions["jaxlib"] == "0.4.13+cuda12.cudnn89"
    assert ran.versions["nvidia-cudnn-cu12"].startswith("8.")
    assert ran.versions["nvidia-cuda-nvcc-cu12"].startswith("12.")
    assert "prefers a ptxas on PATH" in ran.err


@pytest.mark.pypi
def test_targets_equal_cuobjdumps(archpin, tmp_path):
    env = Venv(tmp_path / "env")
    wheels = ["torchvision==0.22.1", "torchaudio==2.11.1", "jax-cuda13-plugin==0.10.2", "torchao==0.18.0"]
    env.uv(
        "install",
        "--no-deps",
        "--python-version",
        "3.12",
        "--target",
        "site",
        "nvidia-cuda-cuobjdump",
        *wheels,
    )
    (cuobjdump,) = Path("site").rglob("bin/cuobjdump")
    compared = 0
    for path in Path("site").rglob("*.so*"):
        libraries = archpin("inspect --format json", path).json["libraries"]
        if ours := {
            target for counts in libraries.values() for spelled in counts for target in spelled.split()
        }:
            listing = succeed(cuobjdump, "--all-fatbin", path).out
            entries = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", listing)
            assert ours == {f"{'sm' if kind == 'elf' else 'compute'}_{arch}" for kind, arch in entries}, path
            compared += 1
    assert compared >= 5
