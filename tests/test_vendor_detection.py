"""Finding and naming AMD's, Intel's and Apple's GPUs."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from archpin.frameworks.torch.audit import SCRIPTS
from archpin.model.hardware import Detection, Driver, Gpu, Machine
from archpin.validate.diagnosis import diagnose
from archpin.validate.run import exercise
from tests.support import other_vendors
from tests.support.compiled import TRAINS
from tests.support.wheels import save

MI300X, RX7900, RX6700, RAPHAEL, HALO = (
    (90402, 0x74A1),
    (110000, 0x744C),
    (100301, 0x73DF),
    (100306, 0x164E),
    (110501, 0x1586),
)
ROCMINFO = """\x1b[37mROCk module is loaded\x1b[0m
=====================
HSA System Attributes
=====================
*******
Agent 1
*******
  Name:                    AMD Ryzen 9 7950X 16-Core Processor
  Marketing Name:          AMD Ryzen 9 7950X 16-Core Processor
*******
Agent 2
*******
  Name:                    gfx90a
  Uuid:                    GPU-1
  Marketing Name:          AMD Instinct MI210
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-
*******
Agent 3
*******
  Name:                    gfx1036
  Marketing Name:          AMD Radeon Graphics
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.setattr("archpin.vendors.system.ROOT", tmp_path / "root")
    for name in ("CUDA_VISIBLE_DEVICES", "ONEAPI_DEVICE_SELECTOR", "ROCM_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("archpin.vendors.nvidia.nvml.detect", lambda: Detection(Machine((), Driver()), []))
    return other_vendors.Machine(tmp_path / "root")


@pytest.fixture
def found(archpin):
    return lambda: [each["capability"] for each in archpin("detect --format json").json["gpus"]]


def test_targets_come_from_the_topology_in_numeric_order(here, found):
    for _ in range(9):
        here.amd(*MI300X, capability=1 << 26)
    here.amd(90010, 0x740F).amd(None, 0x6860).amd(130000, 0x1)
    assert found() == ["gfx942:sramecc+"] * 9 + ["gfx90a:sramecc-", "gfx900", "gfx1300"]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,0"}, ["gfx1031", "gfx1100"]),
        ({"ROCR_VISIBLE_DEVICES": "1,x,0"}, ["gfx1201"]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-00000000000000AB"}, ["gfx1201"]),
        (
            {"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0"},
            ["gfx1201"],
        ),
        ({"CUDA_VISIBLE_DEVICES": "0"}, ["gfx1100"]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
        ({"HSA_OVERRIDE_GFX_VERSION_3": "10.3.0"}, ["gfx1100", "gfx1201", "gfx1030"]),
    ],
)
def test_variables_choose_among_them(here, found, monkeypatch, variables, expected):
    here.amd(*RX7900).amd(120001, 0x7550, unique_id=0xAB).amd(*RX6700)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert found() == expected


def test_hidden_gpus_are_blamed_on_their_variable(here, resolve, monkeypatch):
    here.amd(*RX7900)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    assert "HIP_VISIBLE_DEVICES hides those that are here" in resolve("torch").err


def test_a_container_has_only_the_gpus_that_were_passed_in(here, found, archpin):
    here.amd(*MI300X, passed=False)
    assert "--device /dev/kfd" in archpin("detect").err
    here.amd(*RX7900)
    assert found() == ["gfx1100"]


def test_a_permission_problem_is_reported_as_that(here, archpin, monkeypatch):
    here.amd(*HALO)
    monkeypatch.setattr("archpin.vendors.system.may_use", lambda path: path.name != "kfd")
    ran = archpin("resolve torch")
    assert (ran.code != 0, "no permission to use" in ran.err, "usermod" in ran.err) == (True, True, True)
    assert archpin("resolve tqdm").code == 0


def test_an_integrated_gpu_beside_a_discrete_one_is_left_out_with_a_warning(here, archpin):
    here.amd(*RAPHAEL).amd(*RX7900)
    ran = archpin("detect")
    assert ("gfx1100" in ran.out, "gfx1036" in ran.out) == (True, False)
    assert "export ROCR_VISIBLE_DEVICES=1" in ran.err


def test_of_several_vendors_a_discrete_gpu_wins_and_then_nvidia(here, found, archpin, resolve, monkeypatch):
    here.amd(*HALO)
    assert found() == ["gfx1151"]
    here.intel(0xE20B)
    assert (found(), "also has" in archpin("detect").err) == (["bmg-g21"], True)
    nvidia = Detection(Machine((Gpu("T4", (7, 5)),), Driver("550")), [])
    monkeypatch.setattr("archpin.vendors.nvidia.nvml.detect", lambda: nvidia)
    assert found() == ["7.5"]
    assert "so this is for T4" in resolve("torch").err


def test_a_hidden_nvidia_gpu_does_not_give_way_to_an_integrated_one(here, resolve, monkeypatch):
    here.intel(0x7D55, "0000:00:02.0")
    monkeypatch.setattr("archpin.vendors.nvidia.nvml.detect", lambda: Detection(Machine((), Driver()), [], 1))
    assert "CUDA_VISIBLE_DEVICES hides" in resolve("torch").err


def test_an_integrated_gpu_does_not_beat_a_lock_for_another_vendor(here, archpin, install, env):
    here.amd(*RAPHAEL)
    assert archpin("lock torch --gpu P100").code == 0
    assert (install("-r pylock.toml").code, env.versions["torch"]) == (0, "2.7.1")


@pytest.mark.parametrize(
    ("device", "address", "expected"),
    [
        (0x56A0, "0000:03:00.0", ["dg2-g10"]),
        (0x7D55, "0000:00:02.0", ["mtl-h"]),
        (0xFF01, "0000:03:00.0", ["xpu"]),
        (0x46A6, "0000:00:02.0", []),  # Iris Xe
        (0x3E92, "0000:00:02.0", []),  # UHD 630
    ],
)
def test_intel_gpus_are_known_by_pci_id(here, found, device, address, expected):
    here.intel(device, address)
    assert found() == expected


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("MI300X", "gfx942"),
        ("gpu:mi250x:8", "gfx90a"),
        ("AMD Instinct MI300X VF", "gfx942"),
        ("mi300", "gfx942"),
        ("RX 7900 XTX", "gfx1100"),
        ("7900xtx", "gfx1100"),
        ("AMD Radeon RX 6800M", "gfx1031"),
        ("Radeon 6800", "gfx1030"),
        ("rx9070", "gfx1201"),
        ("Radeon VII", "gfx906"),
        ("strix-halo", "gfx1151"),
        ("AMD Radeon(TM) 780M Graphics", "gfx1103"),
        ("gfx90a:xnack+", "gfx90a"),
        ("Intel(R) Arc(TM) A770 Graphics", "dg2-g10"),
        ("b580", "bmg-g21"),
        ("Max 1100", "pvc"),
        ("Arc C990", "xpu"),
        ("Apple M4", "mps"),
        ("A40", "sm_86"),
        ("V100", "sm_70"),
        ("M4", "sm_52"),
        ("B300", "sm_103"),
    ],
)
def test_names(resolve, name, target):
    assert target in resolve("tqdm", "--gpu", name).json["machines"][0]


def test_vague_and_unknown_names_are_refused(resolve):
    assert "could be several GPUs" in resolve("tqdm --gpu 'AMD Radeon Graphics'").err
    assert "Radeon RX 7900 XT" in resolve("tqdm --gpu 'RX 7901 XT'").err


def test_rocminfo_output_and_profiles_name_a_machine(here, archpin, resolve):
    Path("node.txt").write_bytes((ROCMINFO * 2).replace("\n", "\r\n").encode("utf-16"))
    assert resolve("tqdm --machine node.txt").json["machines"] == ["node: Instinct MI210 (gfx90a)"]
    here.amd(*MI300X).write("opt/rocm/.info/version", "7.2.1-44\n")
    assert archpin("detect -o here.json").code == 0
    assert resolve("tqdm --machine here.json --driver 535").json["machines"][0].endswith("(gfx942), ROCm 7.2")


def test_a_mac_is_planned_for_its_gpu(here, resolve, monkeypatch):
    monkeypatch.setattr("archpin.vendors.apple.plugin.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr("archpin.jobs.targets.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(
        "archpin.vendors.apple.plugin.os", SimpleNamespace(uname=lambda: SimpleNamespace(machine="arm64"))
    )
    ran = resolve("torch --platform macosx_14_0_arm64")
    reasons = {each["name"]: each["reason"] for each in ran.json["packages"]}
    assert (ran.json["machines"], reasons["torch"]) == (["Apple GPU (mps)"], "MPS")
    assert "No GPU was found" in resolve("torch --platform manylinux_2_28_x86_64").err


def torch_that_says(error):
    """A torch that sees two GPUs, trains on the CPU, and fails on any other device."""
    return TRAINS.replace("ctypes.CDLL", "(lambda *_: 0)") + (
        "from types import SimpleNamespace as Names\n"
        "chips = ['gfx1036', 'gfx1100:xnack-']\n"
        "cuda = xpu = Names(init=int, device_count=lambda: 2, get_device_properties=lambda at: Names(gcnArchName=chips[at]))\n"
        "backends = Names(mps=Names(is_available=bool))\n"
        "def device(kind, index=None): return Anything() if kind == 'cpu' else Names(type=kind, index=index)\n"
        "def ones(*_, device):\n"
        f"    if device.type != 'cpu': raise RuntimeError({error!r})\n"
        "    return nn\n"
    )


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (
            "HIP error: invalid device function",
            "on GPU 1: the build has no code for this GPU, or for the integrated one",
        ),
        ("rocBLAS error: Cannot read TensileLibrary.dat", "rocBLAS has no files for this GPU"),
    ],
)
def test_a_failure_on_an_amd_gpu_is_diagnosed(here, archpin, env, error, said):
    here.amd(*RAPHAEL).amd(*RX7900)
    save(other_vendors.rocm_torch("2.9.1", "rocm6.4", "gfx942 gfx1100", body=torch_that_says(error)))
    ran = archpin(f"install torch --no-index -f . --python {env}")
    assert (ran.code, said in ran.out, "GPU 0" in ran.out) == (1, True, False)


def test_a_mac_that_withholds_its_gpu_is_only_warned_of(tmp_path):
    Path("torch.py").write_text(torch_that_says(""))
    settings = {"runtime": "mps", "capabilities": [[1, 0]], "full": False}
    cpu, mps = exercise(
        sys.executable,
        "torch",
        SCRIPTS / "train_torch.py",
        settings,
        {"PYTHONPATH": os.getcwd()},
        {},
        tmp_path,
    )[-2:]
    assert (cpu.ok, mps.device, diagnose(mps.detail).code) == (True, "MPS", "no-gpu-access")
