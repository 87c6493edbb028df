"""The compatibility rule, and the baseline that it is applied to."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archpin.model.facts import DeviceCode, Sample, Survey
from archpin.model.hardware import Driver, Gpu
from archpin.model.numbers import number
from archpin.model.verdicts import Status
from archpin.vendors.nvidia.baseline import conclude
from archpin.vendors.nvidia.code import Target, parse_targets, spell
from archpin.vendors.nvidia.rule import judge
from archpin.vendors.nvidia.toolkits import generations
from tests.support.world import DATA

H100 = json.loads((DATA / "h100.json").read_text())
SCANS = json.loads((DATA / "fatbins.json").read_text())
RUNS, JIT, UNKNOWN, CANNOT = Status


def status(targets, gpu, driver=None, cuda=None, isa=None, **more):
    code = DeviceCode(parse_targets(targets), cuda and number(cuda), isa and number(isa), **more)
    return judge(
        code, Gpu("GPU", number(gpu)), driver if isinstance(driver, Driver) else Driver(driver)
    ).status


def test_agrees_with_the_24_verdicts_of_a_real_driver():
    verdicts = H100["cuModuleLoadData"]
    assert len(verdicts) == 24
    for kind, answer in verdicts.items():
        targets, _, isa = kind.partition(" PTX ISA ")
        found = status(targets.replace(",", " "), "9.0", H100["nvml"]["driver"], isa=isa or "9.0")
        assert (found <= JIT) == (answer == "CUDA_SUCCESS"), kind


@pytest.mark.parametrize(
    ("targets", "serves", "fails"),
    [
        ("sm_50", "5.0 5.2", "5.3 6.0"),
        ("sm_60", "6.0 6.1", "6.2 7.0"),
        ("sm_80", "8.0 8.6 8.9", "8.7 9.0 7.5"),
        ("sm_87", "8.7", "8.9"),
        ("sm_100", "10.0 10.3 10.7", "10.1 11.0 12.0"),
        ("sm_100a", "10.0", "10.3"),
        ("sm_103f", "10.3 10.7", "10.0 12.0"),
        ("sm_101", "10.1 11.0", "10.3"),
        ("sm_120", "12.0 12.1", "13.0"),
        ("compute_120a", "12.0", "12.1"),
        ("compute_100f", "10.0 10.3", "12.0"),
        ("compute_80", "8.0 8.7 12.1 15.0", "7.5"),
    ],
)
def test_which_gpus_a_target_serves(targets, serves, fails):
    assert all(status(targets, gpu, cuda="12.8") <= JIT for gpu in serves.split())
    assert all(status(targets, gpu, cuda="12.8") is CANNOT for gpu in fails.split())


def test_server_code_runs_on_orin_from_cuda_13_2():
    assert status("sm_80", "8.7", cuda="13.0") is CANNOT
    assert status("sm_80", "8.7", cuda="13.2") is RUNS


@pytest.mark.parametrize(
    ("targets", "cuda", "driver", "expected"),
    [
        ("sm_90", "12.8", "535", RUNS),
        ("compute_80", "12.8", "535", CANNOT),
        ("compute_80", "12.8", "570", JIT),
        ("compute_80", "12.6", "555", JIT),
        ("sm_90", "12.1", "525", RUNS),
        ("sm_90", "12.1", "525.53", CANNOT),
        ("sm_90", "12.1", Driver("526.98", windows=True), CANNOT),
        ("sm_90", "12.1", Driver("528.33", windows=True), RUNS),
        ("sm_90", "13.0", "575.57.08", CANNOT),
        ("sm_90", "12.6", Driver("540.4.0", (12, 6)), RUNS),
        ("sm_90", "14.0", "620", CANNOT),
        ("sm_90", "14.0", "700", UNKNOWN),
        ("sm_90", "14.1", Driver("700", (14, 0)), RUNS),
        ("sm_90", "13.5", "999", RUNS),
    ],
)
def test_what_the_driver_must_offer(targets, cuda, driver, expected):
    assert status(targets, "9.0", driver, cuda) is expected


def test_zstd_kernels_need_driver_550():
    assert status("sm_90", "9.0", "535", "12.8", zstd=True) is CANNOT
    assert status("sm_90", "9.0", "550", "12.8", zstd=True) is RUNS


capabilities = st.sampled_from(sorted(generations()))
targets = st.lists(
    st.builds(Target, st.booleans(), capabilities, st.sampled_from(["", "a", "f"])), min_size=1, max_size=6
)


@given(targets, targets, capabilities, st.integers(440, 640), st.integers(0, 99))
def test_more_code_or_a_newer_driver_never_hurts(some, more, capability, branch, newer):
    def verdict(listed, driver):
        return judge(DeviceCode(tuple(listed), (12, 6)), Gpu("GPU", capability), Driver(str(driver))).status

    assert verdict(some + more, branch) <= verdict(some, branch)
    assert verdict(some, branch + newer) <= verdict(some, branch)
    assert parse_targets(spell(tuple(some))) == tuple(sorted(set(some)))


PROBES = ("3.7", "5.2", "6.0", "7.0", "7.5", "8.6", "9.0", "10.0", "12.0")
#: The range of PROBES that each wheel serves, and any gap in it.
SERVES = {
    "torch-2.16.0": "7.5 12.0",
    "torch-2.10.0": "7.0 12.0",
    "torch-2.7.1": "5.2 9.0",
    "torch-2.3.0": "5.2 9.0",
    "torch-2.0.1": "3.7 8.6",
    "torchvision-0.29.2": "7.5 12.0",
    "torchvision-0.22.1": "5.2 12.0",
    "torchaudio-2.11": "7.5 12.0",
    "jax_cuda12_": "5.2 12.0",
    "jax_cuda13_": "7.5 12.0",
    "bitsandbytes": "6.0 12.0",
    "cupy_cuda12x": "5.2 12.0",
    "cupy_cuda13x": "7.5 12.0",
    "onnxruntime_gpu-1.32": "7.5 12.0 10.0",
    "onnxruntime_gpu-1.27": "7.5 12.0",
    "onnxruntime_gpu-1.2": "6.0 12.0",
    "nvidia_cudnn_cu12-9.11": "7.5 12.0",
    "nvidia_cudnn_cu12-9.29": "7.5 12.0",
    "nvidia_cudnn_cu12-9": "5.2 12.0",
    "nvidia_cudnn_cu11-9": "5.2 9.0",
    "nvidia_cudnn_cu11-8": "3.7 12.0",
    "nvidia_nccl": "6.0 12.0",
    "nvidia_cublas": "5.2 12.0",
    "vllm": "7.5 12.0",
    "tensorflow": "6.0 12.0",
    "xformers-0.0.30": "6.0 12.0",
    "xformers-0.0.31": "7.5 12.0",
}


def test_the_baseline_is_right_for_every_scanned_wheel():
    for filename, members in SCANS.items():
        first, last, *gaps = next(
            value for start, value in SERVES.items() if filename.startswith(start)
        ).split()
        facts = conclude(
            Survey(tuple(Sample(name, each["fatbins"], each["isa"]) for name, each in members.items()))
        )
        found = [gpu for gpu in PROBES if facts.verdict(Gpu(gpu, number(gpu)), Driver()).status <= JIT]
        assert found == [
            gpu for gpu in PROBES[PROBES.index(first) : PROBES.index(last) + 1] if gpu not in gaps
        ], filename


def test_flash_attention_beside_the_main_library_vetoes_nothing():
    samples = (Sample("x/_C.so", {"sm_60 sm_70 sm_80 sm_90": 9}), Sample("x/flash.so", {"sm_80 sm_90": 90}))
    assert conclude(Survey(samples)).verdict(Gpu("P100", (6, 0)), Driver()).status is RUNS
