"""Which builds are chosen, and what is said when none fits."""

from pathlib import Path

import pytest

from tests.support.server import Index
from tests.support.wheels import library, sdist, torch_wheel, wheel
from tests.support.world import NEW, OLD


def check(ran, expected):
    """`name=version` must be in the plan, and `-name` must not."""
    versions = ran.versions
    for word in expected.split():
        name, _, version = word.lstrip("-").partition("=")
        assert versions.get(name) == (version or None), (name, versions)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("torch --gpu P100", "torch=2.7.1 nvidia-cusparselt-cu12=0.7.1"),
        ("torch --gpu V100", "torch=2.10.0"),
        ("torch --gpu H100", "torch=2.16.0"),
        ("torch --gpu H100 --driver 535", "torch=2.10.0"),
        ("torch --gpu V100,H100@535", "torch=2.10.0"),
        ("torch numpy --gpu T4 --driver 470", "torch=2.0.1 numpy=1.26.4"),
        ("torch --gpu T4 --driver 470", "torch=2.0.1 -numpy"),
        ("torch --gpu M60", "torch=2.7.1"),
        ("'sentence-transformers[train]' --gpu T4 --driver 550", "torch=2.10.0 numpy=2.6.0"),
        ("torch torchvision torchaudio --gpu P100", "torch=2.7.1 torchvision=0.22.1 torchaudio=2.7.1"),
        ("torch==2.7.1 torchaudio --gpu H100", "torchaudio=2.7.1"),
        ("torch==2.7.1 torchaudio --gpu none", "torchaudio=2.7.1"),
        ("torch==2.10.0 --gpu P100 --relax", "torch=2.7.1"),
        ("torch==2.3.0 --gpu 'RTX 5090' --relax", "torch=2.8.0"),
        ("torch==2.7.1+cu126 --gpu P100", "torch=2.7.1"),
        ("torch --platform macosx_14_0_arm64", "torch=2.16.0 -triton"),
        ("jax --gpu H100", "jax=0.12.2 jax-cuda13-plugin=0.12.2 jax-cuda13-pjrt=0.12.2 jaxlib=0.12.2"),
        (
            "jax --gpu P100",
            "jax=0.12.1 jax-cuda12-plugin=0.12.1 nvidia-cudnn-cu12=9.10.2.21 -jax-cuda13-plugin",
        ),
        ("'jax[cuda12]' --gpu H100", "jax=0.12.1 jax-cuda12-plugin=0.12.1 nvidia-cudnn-cu12=9.29.0.40"),
        ("'jax[cuda13]' --gpu T4 --driver 555", "jax-cuda12-plugin=0.12.1 -jax-cuda13-plugin"),
        ("'jax[cuda13]==0.5.3' --gpu H100", "jax-cuda12-plugin=0.5.3"),
        ("'jax[cuda11_pip]' 'jax[cuda]' --gpu H100", "jax-cuda13-plugin=0.12.2"),
        ("'jax[cuda12_local]' --gpu H100", "jax-cuda12-plugin=0.12.1 -nvidia-cudnn-cu12"),
        ("'jax[cpu]' --gpu H100", "jax=0.12.2 -jax-cuda13-plugin"),
        ("jax --gpu none", "jax=0.12.2 -jax-cuda13-plugin"),
        ("torch jax --gpu V100", "torch=2.10.0 jax-cuda12-plugin=0.12.1 -nvidia-cudnn-cu13"),
        ("torch==2.7.1 jax --gpu H100", "jax-cuda12-plugin=0.5.3 -nvidia-cudnn-cu13"),
        ("onnxruntime-gpu --gpu V100", "onnxruntime-gpu=1.26.0"),
        ("torch==2.10.0 onnxruntime-gpu --gpu H100", "onnxruntime-gpu=1.26.0"),
        ("cupy-cuda13x --gpu V100", "cupy-cuda12x=14.3.0 -cupy-cuda13x"),
        ("unsloth --gpu 'TITAN Xp' --allow-unsupported", "torch=2.7.1 triton=3.3.1"),
        ("unsloth --gpu GB10 --driver 575", "torch=2.10.0 triton=3.6.0"),
    ],
)
def test_picks_from_the_default_index(resolve, asked, expected):
    check(resolve(asked), expected)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("torch --gpu P100 --driver 580", "torch=2.14.1+cu126"),
        ("torch --gpu P100 --pre", "torch=2.14.1+cu126"),
        ("torch torchvision --gpu P100", "torch=2.14.1+cu126 torchvision=0.29.1+cu126"),
        ("torch --gpu H100", "torch=2.16.0"),
        ("torch --gpu K80", "torch=2.3.1+cu118"),
        ("torch==2.7.1 torchvision --gpu 'RTX 5090'", "torch=2.7.1+cu128 torchvision=0.22.1+cu128"),
        ("torch==2.10.0 --gpu P100", "torch=2.10.0+cu126"),
        ("torch==2.10.0+cu128 --gpu P100", "torch=2.10.0+cu126"),
        ("torch==2.10.0+cu126 torchaudio --gpu H100", "torch=2.10.0+cu126 torchaudio=2.10.0+cu126"),
        ("torch==2.10.0+cpu torchvision --gpu H100", "torch=2.10.0+cpu torchvision=0.25.0+cpu"),
        ("torch==2.11.0 --gpu H100 --driver 570", "torch=2.11.0+cu128"),
        ("torch==2.11.0 --gpu H100 --driver 535", "torch=2.11.0+cu126"),
        ("torch --gpu none", "torch=2.16.0+cpu -triton"),
        ("torch==2.7.1 --gpu T4 --driver 560 --platform win_amd64", "torch=2.7.1+cu118 -triton"),
        ("'torch==2.7.1' --gpu 'GTX 1080,RTX 5090' --platform win_amd64", "torch=2.7.1+cu128"),
    ],
)
def test_picks_with_the_pytorch_index(resolve, vendors, asked, expected):
    check(resolve(asked), expected)


def test_a_build_that_no_table_knows_is_judged_by_its_bytes(resolve, vendors):
    vendors.add(torch_wheel("3.0.0", "14.2", "90 130"), "whl/cu142")
    vendors.add(torch_wheel("2.20.0", "12.11", "60 90"), "whl/cu1211")
    check(resolve("torch --gpu 13.0"), "torch=3.0.0+cu142")
    check(resolve("torch --gpu H100 --driver 580"), "torch=2.20.0+cu1211")
    check(resolve("torch --gpu P100"), "torch=2.20.0+cu1211")


def test_the_pytorch_index_with_two_hosts_and_unlabelled_wheels(resolve, vendors):
    other = Index()
    built = torch_wheel("2.18.0", "12.4", OLD, label=False)
    other.add(built, "whl/cu124")
    vendors.add(built, "whl/cu124", host=other.url)
    vendors.add(wheel("sympy", "99.0"), "whl/cpu")
    vendors.add(("torch-2.19.0-cp312-cp312-linux_x86_64-cu126.whl", b""), "whl/cu126")
    ran = resolve("torch sympy torchcodec --gpu P100")
    assert "torchcodec was not found" in ran.err  # A 403 for a project page is only an absence.
    ran = resolve("torch sympy --gpu P100")
    other.stop()
    check(ran, "torch=2.18.0 sympy=1.14.0")
    assert ran.json["packages"][1]["url"].startswith(f"{other.url}/whl/cu124/")


def test_an_index_line_is_a_choice_of_build(resolve, vendors):
    Path("r.txt").write_text(f"--index-url {vendors.torch}/cu128\ntorch==2.10.0\ntqdm\n")
    check(resolve("-r r.txt --gpu H100"), "torch=2.10.0+cu128 tqdm=4.70.2")
    ran = resolve("-r r.txt --gpu P100")
    check(ran, "torch=2.10.0+cu126")
    assert "index line asks for cu128" in ran.err
    vendors.add(torch_wheel("2.17.0.dev1", "13.2", NEW), "whl/nightly/cu132")
    check(resolve(f"torch --pre --gpu H100 -i {vendors.torch}/nightly/cu132"), "torch=2.17.0.dev1+cu132")


def test_old_jax_comes_from_its_own_page_with_the_caps_that_it_lacks(resolve, vendors):
    ran = resolve("jax==0.4.13 --gpu H100 --driver 535.161.08 --python-version 3.8")
    check(
        ran,
        "jaxlib=0.4.13+cuda12.cudnn89 nvidia-cudnn-cu12=8.9.7.29 nvidia-cuda-nvcc-cu12=12.9.86 numpy=1.26.4 scipy=1.12.0",
    )
    assert "prefers a ptxas on PATH" in ran.err


def test_a_wheel_published_tomorrow_needs_no_list(resolve, index):
    index.add(sdist("fastthing", "0.1"))
    index.add(wheel("fastthing", "0.5"))
    for version, targets in (("1.0", "70 80"), ("2.0", "80 90")):
        index.add(wheel("fastthing", version, files={"fastthing/_C.so": library(targets)}))
    check(resolve("fastthing --gpu V100"), "fastthing=1.0")
    assert resolve("fastthing --gpu P100").code == 3  # Neither the placeholder nor the sdist stands in.


def test_a_wheel_with_its_own_runtime_does_not_set_the_cuda_major(resolve, index):
    files = {
        "codec/k.so": library("80 90", links=12),
        "codec.libs/libcudart-c64a25f3.so.12": b"libcudart.so.12",
    }
    index.add(wheel("codec", "1.0", files=files))
    check(resolve("torch codec --gpu H100"), "torch=2.16.0 codec=1.0")


def test_zstd_for_blackwell_alone_does_not_need_a_newer_driver(resolve, index):
    index.add(wheel("blas-cuda", "1.0", files={"b/k.so": library("80 90") + library("100 120", zstd=True)}))
    check(resolve("blas-cuda --gpu H100 --driver 535"), "blas-cuda=1.0")


def test_nccl_matters_only_with_several_gpus(resolve):
    Path("two.txt").write_text("Tesla M60, 5.2, 580.95.05\n" * 2)
    assert "nvidia-nccl-cu12" not in resolve("torch --machine two.txt").versions


@pytest.mark.parametrize(
    ("asked", "says"),
    [
        ("torch==2.10.0 --gpu P100 --driver 580", ["sm_60", "torch==2.7.1", "--relax"]),
        (
            "torch==2.16.0 --gpu H100 --driver 535",
            ["CUDA 13 needs driver 580", "torch==2.10.0", "\n  driver 580 or newer"],
        ),
        ("torch --gpu 'GTX 1080' --gpu 'RTX 5090'", ["1080", "5090", "--split"]),
        ("unsloth --gpu 'TITAN Xp'", ["Triton", "README", "--allow-unsupported"]),
        ("'torch<2.4' unsloth --gpu 'TITAN Xp' --allow-unsupported", ["aborts"]),
        ("jax==0.4.30 --gpu 'RTX 5090'", ["sm_90a", "jax==0.5.3"]),
        ("jax --gpu T4 --platform win_amd64", ["WSL2"]),
        ("jax==0.4.13 --gpu H100", ["--jax-index"]),
        ("torch --gpu T4 --platform win_amd64", ["CPU build", "--torch-index"]),
        ("torch==2.16.0 onnxruntime-gpu==1.26.0 --gpu H100", ["only one CUDA major"]),
        ("numpy==9 --gpu none", ["no release of numpy matches ==9", "2.6.0"]),
        ("nosuchthing --gpu none", ["nosuchthing was not found"]),
    ],
)
def test_says_what_is_in_the_way_and_what_would_work(archpin, asked, says):
    ran = archpin(f"resolve {asked}")
    assert ran.code == 3, ran.text
    assert [text for text in says if text not in ran.err] == [], ran.err
    assert len(ran.err.splitlines()) <= 14


def test_suggests_another_python(archpin, index):
    index.add(wheel("picky", "1.0", tag="cp39-cp39-manylinux_2_17_x86_64"))
    error = archpin("resolve picky --python-version 3.12 --platform linux").err
    assert "has no wheel for Python 3.12" in error
    assert "  Python 3.9" in error


def test_the_text_that_a_user_sees(archpin, vendors):
    ran = archpin("resolve torch torchvision --gpu P100 --driver 580 --python-version 3.12")
    assert ran.out.startswith(
        "Tesla P100 (sm_60), driver 580, Python 3.12\n\n"
        "  torch         2.14.1+cu126   sm_60 kernels\n"
        "  torchvision   0.29.1+cu126   sm_60 kernels\n"
        "  and 6 more packages\n\n"
        "Needs driver 525.60.13 or newer.\nPassed over:\n"
    )
    assert "torch.compile will not work on Tesla P100" in ran.err
    assert "(built for sm_75 sm_80" in archpin("resolve torch --gpu P100 -v").out
    assert "torch.compile will not work with triton 3.4.0" in archpin("resolve torch==2.8.0 --gpu GB10").err


def test_markers_come_from_the_target_alone(resolve, index):
    markers = [
        "sys_platform == 'linux'",
        "os_name == 'posix'",
        "platform_machine == 'x86_64'",
        "platform_release != ''",
        "python_full_version >= '3.9'",
    ]
    index.add(
        wheel(
            "marked",
            "1.0",
            [*(f"numpy; {marker}" for marker in markers), "tqdm; platform_system == 'Windows'"],
        )
    )
    check(resolve("marked --python-version 3.8 --platform win_amd64"), "tqdm=4.70.2 -numpy")


def test_yanks_prereleases_requires_python_and_constraints(resolve, index):
    index.add(wheel("lib", "1.0"))
    index.add(wheel("lib", "1.1"))
    index.add(wheel("lib", "1.2"), yanked=True)
    index.add(wheel("lib", "1.3"), python=">=4")
    index.add(wheel("lib", "1.4", python=">=4"))
    index.add(wheel("lib", "2.0rc1"))
    Path("c.txt").write_text("lib<1.1\nnumpy<2\n")
    for asked, version in (
        ("lib", "1.1"),
        ("lib==1.2", "1.2"),
        ("lib --pre", "2.0rc1"),
        ("'lib>1.4'", "2.0rc1"),
        ("lib -c c.txt", "1.0"),
    ):
        for index.json in (True, False):
            check(resolve(asked), f"lib={version} -numpy")


def test_backtracks_through_extras_and_notes_an_unknown_one(resolve, index):
    index.add(wheel("app", "1.0", ["numpy<2; extra == 'a'", "app[a]; extra == 'all'"]))
    index.add(wheel("app", "2.0", ["numpy>=2; extra == 'a'", "app[a]; extra == 'all'"]))
    ran = resolve("'app[all,nope]' 'numpy<2'")
    check(ran, "app=1.0 numpy=1.26.4")
    assert "app 1.0 has no extra 'nope'" in ran.err


def test_static_project_metadata_needs_no_build(resolve):
    Path("local").mkdir()
    Path("local/pyproject.toml").write_text(
        '[build-system]\nrequires = ["missing"]\nbuild-backend = "missing"\n[project]\nname = "local"\nversion = "1"\n'
        "[project.optional-dependencies]\ngpu = [\"torch; os_name == 'nt' or os_name == 'posix'\"]\n"
    )
    check(resolve("./local"), "local=1 -torch")
    check(resolve("'./local[gpu]' --gpu V100"), "torch=2.10.0")


def test_a_dependencys_prerelease_bound_does_not_ask_for_prereleases(resolve, index):
    index.add(wheel("adapter", "1.0", ["core>=1.8rc1"]))
    for version in ("1.12", "1.13b1"):
        index.add(wheel("core", version))
    check(resolve("adapter"), "core=1.12")
    check(resolve("adapter 'core>=1.8rc1'"), "core=1.13b1")
