"""Detection through the real NVML binding, GPU names, and saved profiles."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archpin.errors import UsageError
from archpin.model.numbers import dotted
from archpin.target import profiles
from archpin.vendors.nvidia.names import gpu_named
from tests.support.world import DATA

MEASURED = json.loads((DATA / "h100.json").read_text())
H100 = "{name}:{cc[0]}:{cc[1]}:ok".format(**MEASURED["nvml"])
MIXED = f"Tesla P100-PCIE-16GB:6:0:ok|{H100}"
DETECT = "detect --format json"


def capabilities(ran):
    assert ran.code == 0, ran.text
    return [gpu["capability"] for gpu in ran.json["gpus"]]


def test_detects_an_h100_and_its_profile_drives_resolution(on_gpus, resolve):
    ran = on_gpus(H100, "detect -o node.json")
    assert ran.out == "GPU 0: NVIDIA H100 80GB HBM3 (sm_90)\nDriver 580.178.04, CUDA 13.0\n"
    assert resolve("torch --machine node.json").versions["torch"] == "2.16.0"


def test_the_detected_gpu_and_driver_choose_the_build(on_gpus):
    assert on_gpus(H100, "resolve torch --format json", "535.161.08", 12020).versions["torch"] == "2.10.0"
    assert on_gpus(MIXED, "resolve torch --format json").versions["torch"] == "2.7.1"


def test_a_named_gpu_that_is_here_gets_its_real_driver(on_gpus, env):
    ran = on_gpus(
        H100, f"install torch --gpu H100 --dry-run --python {env} --format json", "535.161.08", 12020
    )
    assert ran.versions["torch"] == "2.10.0"


@pytest.mark.parametrize(
    ("code", "says"), [(18, "Reboot"), (9, "kernel module is not loaded"), (999, "does not answer")]
)
def test_a_broken_driver_is_not_called_no_gpu(on_gpus, code, says):
    ran = on_gpus(H100, "resolve torch", FAKE_INIT=code)
    assert ran.code == 2
    assert says in ran.err
    assert "No GPU" not in ran.text


def test_one_lost_gpu_leaves_the_others(on_gpus):
    ran = on_gpus(f"A100:8:0:lost|{H100}", DETECT)
    assert capabilities(ran) == ["9.0"]
    assert "GPU 0 does not answer" in ran.err


def test_a_garbled_name_an_unsupported_query_and_a_future_gpu(on_gpus):
    ran = on_gpus("x:8:9:garbled|Tesla K80:0:0:ok|NVIDIA Z900:17:2:ok", DETECT, "910.1", 17000)
    assert capabilities(ran) == ["8.9", "3.7", "17.2"]
    assert ran.json["cuda"] == "17.0"


@pytest.mark.parametrize(
    ("value", "order", "expected"),
    [
        ("1", "", ["6.0", "9.0"]),
        ("1", "PCI_BUS_ID", ["9.0"]),
        ("1,-1,0", "PCI_BUS_ID", ["9.0"]),
        ("GPU-111", "", ["9.0"]),
        ("MIG-111-abcd", "", ["9.0"]),
        ("MIG-GPU-111-abcd/1/0", "", ["9.0"]),
        ("0,0", "", []),
        ("", "", []),
    ],
)
def test_cuda_visible_devices(on_gpus, value, order, expected):
    ran = on_gpus(
        MIXED.removesuffix("ok") + "mig", DETECT, CUDA_VISIBLE_DEVICES=value, CUDA_DEVICE_ORDER=order
    )
    assert capabilities(ran) == expected


def test_jetson_without_nvml_and_with_its_own_driver_numbers(on_gpus):
    assert capabilities(on_gpus("", DETECT, FAKE_INIT=9, FAKE_CUINIT=0)) == ["8.7"]
    assert on_gpus("Orin:8:7:ok", DETECT, "540.4.0", 12060).json["cuda"] == "12.6"


@pytest.mark.parametrize(("error", "torch"), [(0, "2.16.0"), (804, "2.10.0")])
@pytest.mark.thorough
def test_forward_compatibility_counts_only_if_it_starts(on_gpus, error, torch):
    assert (
        on_gpus(H100, "resolve torch --format json", "535.161.08", FAKE_CUINIT=error).versions["torch"]
        == torch
    )


def test_no_gpu_is_never_guessed_around(archpin):
    for request in ("torch", "sentence-transformers", "onnxruntime-gpu"):
        ran = archpin(f"resolve {request}")
        assert ran.code == 2
        assert "--gpu NAME" in ran.err
        assert "--gpu none" in ran.err
    assert archpin("resolve tqdm").code == 0


def test_names_as_people_and_slurm_type_them():
    names = {
        "6.0": ["P100", "p100", "Tesla P100-PCIE-16GB", "sm_60", "6.0", "gpu:p100:2", "p100l"],
        "6.1": ["TITAN Xp", "gtx1080ti", "GTX 1080", "TITAN X (Pascal)", "P40"],
        "7.0": ["tesla_v100-sxm2-32gb", "v100l", "V100-32GB", "V100S"],
        "7.5": ["t4", "2060", "geforce_rtx_2060", "Quadro RTX 6000", "RTX2080Ti", "T400"],
        "8.0": ["A100-40GB", "nvidia_a100_3g.20gb", "a100 80 GB", "A30", "GRID A100D-40C"],
        "8.6": ["A10", "a10g", "RTXA6000", "A6000", "3090", "NVIDIA GeForce RTX 3060 Laptop GPU"],
        "8.9": ["RTX 4090", "rtx4090", "L4", "l40s", "RTX 6000 Ada", "rtx_6000ada"],
        "9.0": ["H100", "NVIDIA H100 80GB HBM3", "h200", "GH200", "sm_90a", "H100-SXM5"],
        "12.0": ["RTX 5090", "RTX PRO 6000", "sm_120", "5070 ti"],
        "13.1": ["13.1", "sm_131"],
    }
    for capability, spellings in names.items():
        assert {name: dotted(gpu_named(name).capability) for name in spellings} == dict.fromkeys(
            spellings, capability
        )


@pytest.mark.parametrize(
    ("name", "says"),
    [("RTX 6000", "Quadro RTX 6000"), ("TITAN X", "sm_61"), ("H1000", "H100"), ("tesla", "--gpu sm_86")],
)
def test_an_ambiguous_or_unknown_name_gets_suggestions(archpin, name, says):
    ran = archpin("resolve torch --gpu", name)
    assert ran.code == 2
    assert says in ran.err


def test_a_cuda_version_is_not_taken_for_a_driver(archpin):
    assert "not a CUDA version" in archpin("resolve torch --gpu T4 --driver 12.2").err


OLD_TABLE = """\
| NVIDIA-SMI 470.82.01    Driver Version: 470.82.01    CUDA Version: 11.4     |
|   0  Tesla V100-SXM2...  Off  | 00000000:00:04.0 Off |                    0 |
| N/A   35C    P0    24W / 300W |      0MiB / 16160MiB |      0%      Default |
|    0   N/A  N/A      1234      C   python                            100MiB |
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (MEASURED["nvidia-smi"], [("9.0", "580.178.04")]),
        (
            MEASURED["nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv"],
            [("9.0", "580.178.04")],
        ),
        ("Tesla T4, 7.5, 535.104.05\n", [("7.5", "535.104.05")]),
        (OLD_TABLE, [("7.0", "470.82.01")]),
        (OLD_TABLE + MEASURED["nvidia-smi"], [("7.0", "470.82.01"), ("9.0", "580.178.04")]),
        (
            MEASURED["nvidia-smi"]
            .replace("Driver Version", "KMD Version")
            .replace("CUDA Version", "CUDA UMD Version"),
            [("9.0", "580.178.04")],
        ),
        (
            '0: {"gpus": [{"name": "a", "capability": "7.0"}], "driver": "535"}\n1: {"gpus": [{"name": "b", "capability": "8.0"}]}',
            [("7.0", "535"), ("8.0", None)],
        ),
    ],
)
def test_saved_output_of_nvidia_smi_and_srun(text, expected):
    machines = profiles.parse(text, "node.txt", "node")
    assert [(dotted(machine.gpus[0].capability), machine.driver.version) for machine in machines] == expected


TABLE = OLD_TABLE.splitlines()
OTHER = (
    OLD_TABLE.replace("470.82.01", "535.104.05")
    .replace("Tesla V100-SXM2...", "Tesla T4          ")
    .splitlines()
)
CSV = "name, compute_cap, driver_version\nNVIDIA A100-PCIE-40GB, 8.0, 550.54.15\n"
V100, T4, A100 = ("7.0", "470.82.01"), ("7.5", "535.104.05"), ("8.0", "550.54.15")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("".join(f"0: {one}\n1: {two}\n" for one, two in zip(TABLE, OTHER, strict=True)), [V100, T4]),
        (OLD_TABLE + CSV, [V100, A100]),
        (
            CSV + OLD_TABLE + '{"gpus": [{"name": "T4", "capability": "7.5"}], "driver": "535.104.05"}',
            [V100, T4, A100],
        ),
        (CSV.replace("driver_version", "driver"), [A100]),
        ("Model;Driver Version;Compute Capability\nA100;550.54.15;8.0\n", [A100]),
        ("GPU 0: Tesla K40c (UUID: GPU-1)\nDriver Version: 470.82.01\n", [("3.5", "470.82.01")]),
    ],
)
def test_a_profile_is_read_whole(text, expected):
    machines = profiles.parse(text, "node.txt", "node")
    found = [(dotted(gpu.capability), machine.driver.version) for machine in machines for gpu in machine.gpus]
    assert sorted(found) == expected


@pytest.mark.parametrize(
    "text",
    [
        OLD_TABLE + "and one Tesla P100\n",
        OLD_TABLE + "|   1  Tesla P100   ERR!  | 00000000:00:05.0 Off |   0 |\n",
        OLD_TABLE + OTHER[0],
        CSV + "P100\n",
        CSV.replace("driver_version", "driver branch"),
        '{"gpus": [{"name": "T4", "capability": "7.5"}], "driver_version": "470"}',
    ],
)
def test_what_looks_like_a_gpu_or_a_driver_is_never_skipped(text):
    with pytest.raises(UsageError, match=r"node\.txt"):
        profiles.parse(text, "node.txt", "node")


def test_a_repeated_name_is_a_second_card(resolve):
    assert resolve("tqdm --gpu 'RTX 5090,RTX 5090'").json["machines"][0].startswith("2 x ")


def test_a_broken_row_does_not_lose_its_driver_silently():
    with pytest.raises(UsageError, match="fewer columns"):
        profiles.parse(
            "name, compute_cap, driver_version\nTesla V100\n, 7.0, 535.161.08\n", "node.csv", "node"
        )


def test_a_name_that_the_table_cut_too_short_is_refused(archpin):
    Path("node.txt").write_text(OLD_TABLE.replace("Tesla V100-SXM2...", "NVIDIA GeForce ..."), "utf-16")
    ran = archpin("resolve torch --machine node.txt")
    assert ran.code == 2
    assert "node.txt" in ran.err
    assert "--query-gpu" in ran.err


@given(
    st.lists(
        st.sampled_from([*OLD_TABLE.split(" "), "{", "}", '"gpus"', ":", "[", "]", ",", "\n", "name", "7.5"])
        | st.text(max_size=4)
    )
)
def test_any_profile_is_read_or_refused(words):
    try:
        assert profiles.parse(" ".join(words), "file", "name")
    except UsageError as error:
        assert "file" in error.message
