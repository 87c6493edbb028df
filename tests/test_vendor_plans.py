"""Plans, locks and audits for AMD's and Intel's GPUs. All wheels here are stand-ins, but for the `pypi` test."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archpin import toml
from archpin.vendors.amd.bundles import bundles
from tests.support.extensions import extension_sdist
from tests.support.other_vendors import add_pytorch_builds, bundle, hip_library, rocm_torch
from tests.support.running import require
from tests.support.server import Index
from tests.support.wheels import library, save, wheel

thorough = pytest.mark.thorough
CHIPS = ["gfx906", "gfx90a:xnack+", "gfx942", "gfx1100", "gfx11-generic", "gfx1250-strict", "amdgcnspirv"]


@pytest.fixture(scope="module")
def builds():
    server = Index()
    add_pytorch_builds(server)
    server.stop()
    return server


@pytest.fixture
def rocm(vendors, builds):
    vendors.files |= builds.files
    for key, rows in builds.listed.items():
        vendors.listed[key] += rows
    return vendors


@pytest.fixture
def amds_index(index):
    """Split builds, on an index that answers 403 for what it lacks."""
    server, chips = Index(), ("gfx1031", "gfx1100")
    extras = [f"amd-torch-device-{chip}==2.12.0; extra == 'device-{chip}'" for chip in chips]
    server.add(rocm_torch("2.12.0", "rocm7.14.0", "", None, ["sympy", "rocm==7.14.0", *extras]))
    server.add(wheel("rocm", "7.14.0"))
    for chip in chips:
        server.add(wheel(f"amd-torch-device-{chip}", "2.12.0", [f"rocm-sdk-device-{chip}"]))
        server.add(wheel(f"rocm-sdk-device-{chip}", "7.14.0"))
        index.add(wheel(f"rocm-sdk-device-{chip}", "99"))
    server.fail("/simple/(sympy|tqdm)", 403)
    yield server
    server.stop()


def verdict(archpin, gpu, targets):
    save(wheel("kernels", "1", files={"kernels/k.so": hip_library(targets)}))
    ran = archpin(f"resolve kernels --no-index -f . --format json --gpu {gpu}")
    return ran.json["packages"][0]["reason"] if ran.code == 0 else None


# Device code


@given(
    st.lists(
        st.tuples(st.sets(st.sampled_from(CHIPS), min_size=1), st.integers(0, 3), st.integers(0, 1)),
        max_size=4,
    ),
    st.sampled_from([b"", b"CCOB\x03\0\x01\0junk..", b"__CLANG_OFFLOAD_BUNDLE__sycl-spir64\0"]),
    st.integers(5, 9000),
)
def test_bundles_are_found_in_any_form_and_any_chunks(listed, junk, size):
    data = b"".join(junk + bundle(" ".join(sorted(chips)), *form) for chips, *form in listed) + junk
    chunks = (data[at : at + size] for at in range(0, len(data), size))
    assert list(map(set, bundles(chunks))) == [chips for chips, *_ in listed]


@pytest.mark.parametrize(
    ("gpu", "targets", "expected"),
    [
        ("gfx1031", "gfx1030", None),
        ("gfx1031", "gfx10-3-generic amdgcnspirv", "gfx10-3-generic kernels"),
        ("gfx1100", "gfx11-generic gfx1100", "gfx1100 kernels"),
        ("gfx90a", "gfx9-generic", None),
        ("gfx90a", "gfx9-generic amdgcnspirv", "SPIR-V, compiled on first use"),
        ("gfx90a", "gfx90a:xnack+", None),
        ("gfx90a:xnack+", "gfx90a:xnack+ gfx90a:xnack-", "gfx90a:xnack+ kernels"),
        ("gfx906:sramecc-", "gfx906:sramecc+", None),
    ],
)
def test_the_rule(archpin, gpu, targets, expected):
    assert verdict(archpin, gpu, targets) == expected


def test_inspect_finds_any_vendors_code(archpin):
    files = {"k/cuda.so": library("75 80"), "k/k_hip.so": hip_library("gfx90a gfx1100")}
    both = archpin("inspect --format json", save(wheel("k", "1", files=files))).json
    assert (both["targets"], both["other_vendors"]) == (["sm_75", "sm_80"], {"amd": ["gfx90a", "gfx1100"]})
    Path("k.so").write_bytes(hip_library("gfx90a gfx11-generic", version=0))
    alone = archpin("inspect k.so --format json").json
    assert (alone["targets"], alone["gpus"]["gfx1151"], alone["rocm"]) == (
        ["gfx90a", "gfx11-generic"],
        "runs",
        "7",
    )


@pytest.mark.pypi
@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (
            "jax-rocm7-plugin==0.9.2",
            "gfx908 gfx90a gfx10-3-generic gfx11-generic gfx12-generic gfx9-4-generic",
        ),
        ("torchcodec-xpu==0.17.0", "arl-h bmg dg2 lnl-m mtl-h ptl-h ptl-u pvc spirv"),
    ],
)
def test_real_wheels(archpin, asked, expected):
    ran = archpin(f"inspect {asked} --python-version 3.12 --platform manylinux_2_35_x86_64 --format json")
    assert ran.json["targets"] == expected.split()


# torch


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ("MI300X", "2.15.0+rocm10.0"),
        ("Radeon VII", "2.9.1+rocm6.3"),
        ("Arc B580", "2.15.0+xpu"),
        ("RX 9070,MI50", "2.9.1+rocm6.3"),
    ],
)
def test_the_newest_build_that_runs(rocm, resolve, gpu, expected):
    versions = resolve("torch torchvision", "--gpu", gpu).versions
    assert (versions["torch"], versions["torchvision"].partition("+")[2]) == (
        expected,
        expected.partition("+")[2],
    )
    assert not [name for name in versions if name.startswith("nvidia") or name == "triton"]


def test_a_target_without_blas_files_is_passed_over(rocm, archpin):
    assert (
        "its rocBLAS has no files for Radeon VII (gfx906)" in archpin("resolve torch --gpu 'Radeon VII'").out
    )


def test_an_override_is_only_suggested_and_only_where_it_is_safe(rocm, resolve):
    ran = resolve("torch --gpu 'RX 6700 XT'")
    assert (ran.code, "export HSA_OVERRIDE_GFX_VERSION=10.3.0" in ran.err) == (3, True)
    assert "HSA_OVERRIDE" not in resolve("torch --gpu gfx1036").err


def test_old_and_unlisted_intel_gpus(rocm, resolve):
    assert "XPU builds start at Arc" in resolve("torch --gpu 'UHD Graphics 770'").err
    ran = resolve("torch --gpu 'Arc C990'")
    assert (ran.versions["torch"], "may compile for it on first use" in ran.err) == ("2.15.0+xpu", True)


def test_runtime_packages_come_only_from_the_index_of_their_torch(rocm, resolve):
    rocm.add(wheel("rocm", "10.0.99"))
    rocm.add(wheel("triton-rocm", "3.9.0", tag="py3-none-manylinux_2_17_x86_64"))
    urls = {each["name"]: each["url"] for each in resolve("torch --gpu MI300X").json["packages"]}
    assert all("/whl/" in urls[name] for name in ("rocm", "rocm-sdk-core", "triton-rocm"))


def test_split_wheels_from_an_index_that_the_user_names(rocm, amds_index, install, archpin, env):
    assert install(f"torch --gpu 6700XT --extra-index-url {amds_index.simple}").code == 0
    assert {name: version for name, version in env.versions.items() if "device" in name} == {
        "amd-torch-device-gfx1031": "2.12.0",
        "rocm-sdk-device-gfx1031": "7.14.0",
    }
    assert archpin(f"check --static --gpu 6700XT --python {env}").code == 0
    assert "amd-torch-device-gfx1100" in archpin(f"check --static --gpu 7900XTX --python {env}").out


def test_pin_names_each_device_extra_once(archpin, amds_index):
    path = Path("requirements.txt")
    path.write_text(f"--extra-index-url {amds_index.simple}\ntorch[device-gfx1100]\n")
    assert archpin("pin requirements.txt --gpu 6700XT,7900XTX").code == 0
    assert "\ntorch[device-gfx1100,device-gfx1031]==2.12.0+rocm7.14.0 " in path.read_text()


@pytest.mark.parametrize(
    "files",
    [
        {"torch/lib/libtorch_python.so": "new", "torch/lib/libtorch_hip.so": "new"},
        {"torch/lib/librocblas.so": "no files of its own"},
        {"torch/version.py": "", "torch/lib/libtorch_python.so": b"CCOB\x09"},
    ],
)
def test_an_unexpected_layout_is_unknown(rocm, resolve, files):
    rocm.add(rocm_torch("2.20.0", "rocm11.0", "gfx942 gfx1100", files=files), "whl/rocm11.0")
    ran = resolve("torch --gpu MI300X")
    assert (ran.versions["torch"], "it is a build for ROCm 11.0" in ran.err) == ("2.20.0+rocm11.0", True)


def test_without_a_list_the_kernels_decide_and_not_rocms_own(rocm, resolve):
    files = {"torch/lib/libtorch_hip.so": hip_library("gfx1100")}
    rocm.add(rocm_torch("2.20.0", "rocm7.2", "", ["gfx1100", "gfx942"], files=files), "whl/rocm7.2")
    assert [resolve(f"torch --gpu {gpu}").versions["torch"][:4] for gpu in ("gfx1100", "gfx942")] == [
        "2.20",
        "2.15",
    ]


def test_cuda_packages_are_refused_or_said_to_use_the_cpu(rocm, resolve):
    rocm.add(wheel("fused", "1", ["torch"], {"fused/_C.so": library("80", links=12)}))
    rocm.add(wheel("boost", "1", ["nvidia-nccl-cu12"], {"boost/lib.so": library("80")}))
    for name in ("fused", "cupy-cuda12x", "onnxruntime-gpu"):
        assert "it is for NVIDIA GPUs" in resolve(f"{name} --gpu MI300X").err
    ran = resolve("boost torch --gpu MI300X")
    assert (ran.code, "boost 1 has device code only for NVIDIA GPUs" in ran.err) == (0, True)


def test_a_library_for_each_rocm_limits_torch(rocm, resolve):
    files = {f"bits/libbits_rocm{each}.so": hip_library("gfx942") for each in ("64", "72")}
    rocm.add(wheel("bits", "1", ["torch"], files | {"bits/libbits_cuda128.so": library("80")}))
    assert resolve("bits --gpu MI300X").versions["torch"] == "2.14.1+rocm7.2"


def test_the_vendors_triton_takes_the_place_of_pypis(rocm, resolve):
    versions = resolve("unsloth --gpu MI300X").versions
    assert ("triton-rocm" in versions, "triton" in versions) == (True, False)


def test_a_cuda_environment_is_repaired_for_an_amd_gpu(rocm, archpin, env):
    env.put(rocm, "torch", "torchvision")
    line = f"check --static --gpu 'Radeon VII' --python {env}"
    assert "it is for NVIDIA GPUs" in archpin(line).out
    assert (archpin(f"{line} --fix").code, env.versions["torch"]) == (0, "2.9.1+rocm6.3")
    assert not [name for name in env.versions if name.startswith("nvidia") or name == "triton"]


def test_a_mixed_fleet_gets_a_lock_for_each_vendor(rocm, archpin, install, env):
    fleet = "torch --gpu A100,MI300X,MI250,B580 --driver 550"
    assert "--split" in archpin(f"lock {fleet}").err
    assert archpin(f"lock {fleet} --split").code == 0
    names = ["pylock.bmgg21.toml", "pylock.gfx90a-gfx942.toml", "pylock.sm80.toml"]
    assert sorted(os.listdir()) == names
    assert archpin("lock torch --split --check").code == 0
    assert "gfx1201" in toml.loads(Path(names[1]).read_text())["tool"]["archpin"]["runs-on"]
    assert install(f"-r {' -r '.join(names)} --gpu MI250").code == 0
    assert env.versions["torch"] == "2.15.0+rocm10.0"


@thorough
@pytest.mark.parametrize("gpu", ["MI300X", "MI50", "B580"])
def test_plain_pip_and_uv_follow_a_pinned_file(rocm, archpin, resolve, env, gpu):
    Path("requirements.txt").write_text("torch\ntorchvision\n")
    assert archpin(f"pin requirements.txt --gpu {gpu}").code == 0
    env.uv("install", "--default-index", rocm.simple, "-r", "requirements.txt")
    planned = resolve(f"torch torchvision --gpu {gpu}").versions
    assert env.versions == planned
    report = env.pip("install", "-q", "--dry-run", "-I", "--report", "-", "-r", "requirements.txt").out
    assert sorted(each["metadata"]["version"] for each in json.loads(report)["install"]) == sorted(
        planned.values()
    )


def test_the_matrix_has_the_vendors_columns(rocm, archpin):
    rows = archpin("matrix torch --gpu MI50 --format json").json["builds"]
    cells = {row["version"]: row["gpus"]["gfx906"] for row in rows}
    assert (cells["2.9.1+rocm6.3"], cells["2.9.1+rocm6.4"], "2.14.1" in cells) == ("runs", "cannot", False)


@thorough
def test_a_source_build_gets_the_targets_and_needs_hipcc(rocm, archpin, install, monkeypatch, tmp_path):
    require("g++")
    monkeypatch.setattr("archpin.vendors.system.ROOT", tmp_path)
    setup = "import torch, os\nif hasattr(torch, '__path__') and 'ROCM_HOME' in os.environ:\n raise SystemExit('error: for ' + os.environ['PYTORCH_ROCM_ARCH'])"
    rocm.add(extension_sdist("scatter", "1.0", setup=setup))
    line = "scatter --gpu MI300X,MI250"
    assert "That needs hipcc" in install(line).err
    (hipcc := tmp_path / "opt/rocm/bin/hipcc").parent.mkdir(parents=True)
    hipcc.touch(0o755)
    assert "error: for gfx90a;gfx942" in install(line).err
    assert "compiled without device code" in archpin("resolve scatter --gpu B580").err


# JAX


@pytest.fixture
def plugins(index):
    for version, targets, names in (
        ("0.5.3", "gfx906 gfx942", b""),
        ("0.12.1", "gfx942", b"librocm_sysdeps_drm"),
    ):
        name = "jax-rocm60" if version == "0.5.3" else "jax-rocm7"
        index.add(
            wheel(f"{name}-pjrt", version, files={"jax_plugins/x.so": hip_library(targets, names=names)})
        )
        code = {"jax_rocm/_solver.so": hip_library(f"{targets} gfx900")}
        index.add(wheel(f"{name}-plugin", version, [f"{name}-pjrt=={version}"], code))


def test_jax_gets_the_plugin_with_code_for_the_gpu_or_nothing(plugins, resolve):
    assert resolve("jax[rocm] --gpu MI300X").versions["jax-rocm7-plugin"] == "0.12.1"
    assert resolve("jax[cuda12] --gpu MI50").versions["jax-rocm60-plugin"] == "0.5.3"
    assert resolve("jax --gpu gfx900").code == 3
    assert resolve("jax==0.12.2 --gpu MI300X").code == 3


@pytest.mark.parametrize(("system", "expected"), [("6.4", "0.5.3"), ("7.14", "0.12.1")])
def test_jax_follows_the_systems_rocm(plugins, resolve, system, expected):
    profile = {"vendor": "amd", "rocm": system, "gpus": [{"name": "MI300X", "capability": "gfx942"}]}
    Path("node.json").write_text(json.dumps(profile))
    assert resolve("jax --machine node.json").versions["jax"] == expected


def test_a_jax_for_another_vendor_is_found_and_repaired(plugins, archpin, env, index):
    env.put(index, "jax[cuda12]==0.12.1")
    line = f"check --static --gpu MI300X --python {env}"
    assert "has no ROCm plugin" in archpin(line).out
    assert archpin(f"{line} --fix").code == 0
    assert [name for name in env.versions if "plugin" in name] == ["jax-rocm7-plugin"]
