"""Reading device code: fatbins, zip files, `inspect`, `matrix` and the catalog."""

import io
import random
import re
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archpin import limits
from archpin.vendors.nvidia.code import parse_targets
from archpin.vendors.nvidia.fatbin import MAGIC, fatbins
from archpin.wheels import catalog
from archpin.wheels.archive import Archive, BadArchiveError, read_small
from tests.support.compiled import shared
from tests.support.wheels import InMemory, fatbin, library, torch_wheel, wheel

spelled = st.lists(st.sampled_from(["sm_50", "sm_90a", "sm_100f", "sm_120", "compute_80"]), min_size=1).map(
    " ".join
)
noise = st.binary(max_size=40).filter(lambda data: MAGIC[:1] not in data)


@given(st.lists(st.tuples(noise, spelled), max_size=5), st.integers(1, 200))
def test_fatbins_are_found_however_the_stream_is_cut(parts, size):
    data = b"".join(gap + MAGIC + bytes(8) + fatbin(targets) for gap, targets in parts)
    found = fatbins(data[at : at + size] for at in range(0, len(data), size))
    assert [each.targets for each in found] == [parse_targets(targets) for _, targets in parts]


@given(st.integers(0, 150), st.binary(min_size=1, max_size=8))
def test_a_damaged_fatbin_is_not_an_error(at, junk):
    data = fatbin("sm_80 compute_80")
    assert len(list(fatbins([data[:at] + junk + data[at + len(junk) :]]))) <= 1


def test_a_link_stub_is_no_device_code():
    assert not list(fatbins([fatbin("sm_52", payload=b"\x7fELF\0.symtab\0.nv.info\0")]))
    assert list(fatbins([fatbin("sm_52", payload=b"\x7fELF\0.symtab\0.text.add\0")]))


names = st.text("abé/.so1", min_size=1, max_size=12).filter(lambda name: not name.endswith("/"))


@given(st.dictionaries(names, st.binary(max_size=300), min_size=1), st.sampled_from([0, 8]), st.booleans())
def test_members_are_read_as_zipfile_wrote_them(members, method, wide):
    buffer = io.BytesIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 20 if wide else zipfile.ZIP64_LIMIT)
        with zipfile.ZipFile(buffer, "w", method) as written:
            for name, data in {"first": b"", **members, "last.so": b"x"}.items():
                with written.open(name, "w", force_zip64=wide) as member:
                    member.write(data)
    archive = Archive(InMemory(buffer.getvalue()))
    found = {member.name: read_small(archive, member, 1000) for member in archive.find(re.compile(rb"\.so"))}
    assert found == {
        name: data for name, data in {**members, "last.so": b"x"}.items() if name.endswith(".so")
    }


@given(st.integers(0, 900), st.binary(min_size=1, max_size=4))
def test_a_damaged_zip_is_read_or_refused(at, junk):
    data = wheel("a", "1", files={"a/b.so": b"code" * 20})[1]
    try:
        archive = Archive(InMemory(data[:at] + junk + data[at + len(junk) :]))
        assert all(
            read_small(archive, member, 10**6) in (b"code" * 20, b"")
            for member in archive.find(re.compile(rb"b\.so"))
        )
    except BadArchiveError as error:
        assert str(error)


def test_a_torch_wheel_costs_two_percent_once(archpin, index):
    bulk = random.Random(0).randbytes(24 * limits.MIB)
    files = {"torch/lib/libtorch_cuda.so": bulk, "torch/version.py": "cuda = '14.1'\n"}
    # In torch 2.8 and 2.9 the list follows other text directly.
    files["torch/lib/libtorch_python.so"] = (
        bulk[:100_000] + b"ipc_hsm_90 sm_130 compute_130\0" + bulk[:2_000_000]
    )
    index.add(wheel("torch", "3.0.0", files=files))
    found = archpin("inspect torch --format json").json
    assert (found["cuda"], found["targets"]) == ("14.1", ["sm_90", "sm_130", "compute_130"])
    assert 0 < found["bytes_read"] < 0.02 * len(bulk)
    assert archpin("inspect torch --format json").json["bytes_read"] == 0


def test_inspects_a_local_wheel_a_url_and_a_library(archpin, index):
    name, data = torch_wheel("2.7.1", "12.8", "75 120 compute_120", tag="cp312-cp312-win_amd64")
    Path(name).write_bytes(data)
    Path("kernels.dll").write_bytes(library("sm_75 sm_120 compute_120", (8, 7)))
    for subject in (name, index.add((name, data), "whl/cu128"), "kernels.dll"):
        found = archpin("inspect --format json", subject).json
        assert (found["cuda"], found["targets"]) == ("12.8", ["sm_75", "sm_120", "compute_120"])
    text = archpin("inspect kernels.dll --gpu P100").out
    assert "Runs on     Turing (sm_75), Blackwell (sm_120 sm_121)" in text
    assert "no code for Tesla P100 (sm_60)" in text


def kernels(*parts, path="late/k.so", **settings):
    """A wheel whose library has these fatbins, each after so many MiB of other bytes."""
    bulk = random.Random(0).randbytes
    code = b"".join(bulk(gap * limits.MIB) + library(targets, **settings) for gap, targets in parts)
    return wheel("late-cuda", "1.0", files={path: code})


@pytest.mark.parametrize(
    ("gpu", "reason", "pieces"), [("A100", "sm_80", range(9)), ("P100", "sm_60", range(9, 99))]
)
def test_only_a_long_sample_rules_a_gpu_out(resolve, index, gpu, reason, pieces):
    """As in cuSPARSE, the first kernels are for newer GPUs than the rest."""
    index.add(kernels((0, "70 80 90"), (7, "50 60 70 80 90"), links=12))
    assert resolve(f"late-cuda --gpu {gpu}").json["packages"][0]["reason"] == f"{reason} kernels"
    assert len(index.requests("late_cuda")) in pieces


def test_the_toolkits_libraries_get_no_glance(resolve, index):
    index.add(
        kernels((0, "70 80 compute_80"), (3, "75 80 90 compute_90"), path="nvidia/cu13/lib/libcusparse.so.12")
    )
    assert "it starts at sm_75" in resolve("late-cuda --gpu V100").err


def test_a_glance_that_shows_no_cuda_version_is_not_enough(resolve, index):
    index.add(kernels((0, "80 90"), (4, "80 90 compute_90"), isa=(9, 0)))
    assert "CUDA 13 needs driver 580" in resolve("late-cuda --gpu A100 --driver 535").err


@pytest.mark.thorough
def test_device_code_that_the_sections_promise_is_read_however_deep(resolve, index, tmp_path):
    (blob := tmp_path / "blob").write_bytes(random.Random(0).randbytes(40 * limits.MIB))
    (code := tmp_path / "code").write_bytes(library("75 80"))
    assembly = rf".section .rodata\n.incbin \"{blob}\"\n.section .nv_fatbin,\"a\"\n.incbin \"{code}\"\n.text"
    index.add(wheel("deep-cuda", "1.0", files={"deep/k.so": shared(code=f'asm("{assembly}");')}))
    assert resolve("deep-cuda --gpu T4").json["packages"][0]["reason"] == "sm_75 kernels"
    assert "it starts at sm_75" in resolve("deep-cuda --gpu P100").err


def test_a_small_library_beside_a_larger_one_is_read_to_its_device_code(resolve, index):
    bulk = random.Random(0).randbytes(5 * limits.MIB)
    index.add(
        wheel(
            "sim-gpu",
            "1.0",
            files={"sim.libs/libblas.so": bulk + bulk[:999], "sim/k.so": bulk + library("70 80")},
        )
    )
    assert "it starts at sm_70" in resolve("sim-gpu --gpu P100").err


def test_an_optional_package_is_judged_when_it_is_asked_for_alone(among):
    mla = wheel("tokenspeed-mla", "1", files={"mla/k.so": library("100 120")})
    assert (
        "no code for H100"
        in among([mla, wheel("sglang", "1", ["tokenspeed-mla"])], "tokenspeed-mla --gpu H100").err
    )
    for request in ("sglang", "sglang tokenspeed-mla"):
        assert among([], f"{request} --gpu H100").versions == {"sglang": "1", "tokenspeed-mla": "1"}


def test_a_release_for_other_pythons_names_them(among):
    old = [wheel("paper", "1", tag=f"cp3{minor}-none-any") for minor in (8, 9)]
    ran = among(old, "paper --gpu T4 --python-version 3.12")
    assert "there are some for Python 3.8, 3.9\nWhat would work:\n  Python 3.9\n" in ran.err


def test_the_catalog_leaves_out_wheels_that_are_never_read(archpin, tmp_path):
    assert "has 0 wheels" in archpin(f"catalog build jaxlib -o {tmp_path}/catalog").out


def test_what_the_budget_does_not_settle_is_unknown(resolve, index, monkeypatch):
    monkeypatch.setattr(limits, "SURVEY_BYTES", 300_000)
    index.add(
        wheel("deep-cuda", "1.0", files={"deep/k.so": random.Random(0).randbytes(900_000) + library("sm_90")})
    )
    ran = resolve("deep-cuda --gpu P100")
    assert ran.json["packages"][0]["verdict"] == "unknown"
    assert "unknown whether deep-cuda 1.0 runs" in ran.err


def test_matrix_marks_the_users_gpu_within_80_columns(archpin, vendors):
    lines = archpin("matrix torch jax --gpu 'GTX 1080' --driver 580").out.splitlines()
    assert max(map(len, lines)) <= 80
    assert "* 2.6-2.14.1+cu126 12.6    525  -   yes [yes] yes  yes  yes  yes  yes   -    -" in lines
    assert "  2.11-2.16.0      13.x    580  -    -   [-]   -   yes  yes  yes  yes  yes  yes" in lines
    assert {"jax-cuda12-plugin", "nvidia-cudnn-cu12"} <= set(lines)


def test_the_catalog_is_incremental_and_saves_reads_without_changing_answers(
    archpin, resolve, vendors, tmp_path, monkeypatch
):
    requests = ["torch torchvision --gpu P100", "jax --gpu V100", "torch --gpu H100 --driver 535"]
    monkeypatch.setattr(catalog, "SHIPPED", tmp_path / "catalog")
    without = [resolve(f"{request} --no-cache").json for request in requests]
    build = "catalog build torch torchvision nvidia-cudnn-cu12 --no-cache --platforms linux"
    assert archpin(build).code == 0
    first = {path.name: path.read_bytes() for path in catalog.SHIPPED.iterdir()}
    assert b"http" not in b"".join(first.values())
    vendors.log.clear()
    assert "of which 0 were read" in archpin(build).out
    assert {path.name: path.read_bytes() for path in catalog.SHIPPED.iterdir()} == first
    assert [resolve(f"{request} --no-cache").json for request in requests] == without
    assert not vendors.requests(r"/(torch|torchvision|nvidia_cudnn_cu12)-[^/]*(cu\d+|\.\d+)-py3.*\.whl")
