"""A small likeness of the real indexes: torch's build matrix, JAX, cuDNN, Triton and a few of their users."""

import json
from pathlib import Path

from packaging.version import Version

from tests.support.wheels import library, ptxas, sdist, torch_wheel, wheel

DATA = Path(__file__).parent.parent / "data"
BUILDS = json.loads((DATA / "torch-builds.json").read_text())
OLD, MID, NEW = "50 60 70 75 80 86 90", "70 75 80 86 90 100 120", "75 80 86 90 100 120"
CUDNN = {
    (11, "8.7.0.84"): "35 50 60 70 75 80 86 90",
    (11, "9.1.0.70"): OLD,
    (12, "8.9.7.29"): OLD,
    (12, "9.5.1.17"): OLD,
    (12, "9.10.2.21"): f"50 60 {MID}",
    (12, "9.29.0.40"): NEW,
    (13, "9.24.0.43"): NEW,
}
TRITON = {0: "2.0.0", 3: "2.3.0", 7: "3.3.1", 8: "3.4.0", 10: "3.6.0", 14: "3.8.0"}


def cuda_of(variant):
    return f"{variant[2:-1]}.{variant[-1]}"


def targets_of(row):
    cubins = [arch.replace(".", "") for arch in row["archs"]]
    return " ".join(cubins + [f"compute_{arch.replace('.', '')}" for arch in row["ptx"] or ()])


def _minor(version):
    return Version(version).minor if version >= "2" else -1


def cudnn_of(version, variant):
    major, minor = int(variant[2:-1]), _minor(version)
    if major == 11:
        return "8.7.0.84" if minor < 4 else "9.1.0.70"
    if major == 12:
        return "8.9.7.29" if minor < 4 else "9.5.1.17" if minor < 8 and variant < "cu128" else "9.10.2.21"
    return "9.24.0.43"


def _torch_requires(version, variant):
    major, minor, cudnn = int(variant[2:-1]), _minor(version), cudnn_of(version, variant)
    needs = [f"nvidia-cudnn-cu{major}=={cudnn}"] if major >= 11 else []
    needs += [f"nvidia-cusparselt-cu{major}", f"nvidia-nccl-cu{major}"] if major >= 12 else []
    needs += [f"triton=={TRITON[max(each for each in TRITON if each <= minor)]}"] if minor >= 0 else []
    return ["sympy", *(f"{need}; platform_system == 'Linux'" for need in needs)]


def companion(name, version, variant, targets, requires, label):
    files = {f"{name}/__init__.py": "", f"{name}/version.py": f"__version__ = '{version}+{variant}'\n"}
    if variant != "cpu":
        files[f"{name}/_C.so"] = library(targets, links=variant[2:-1])
    return wheel(name, f"{version}+{variant}" if label else version, requires, files)


def _add_torch(index):
    for row in BUILDS:
        version, variant, windows = row["version"], row["variant"], row["platform"] == "win_amd64"
        if row["platform"] == "linux_aarch64":
            continue
        build = (version, cuda_of(variant), targets_of(row), _torch_requires(version, variant))
        index.add(torch_wheel(*build, tag="py3-none-win_amd64" if windows else None), f"whl/{variant}")
        if windows:
            continue
        if row["pypi_default"]:
            index.add(torch_wheel(*build, label=False))
            index.add(torch_wheel(version, None, requires=["sympy"]), "whl/cpu")
            index.add(torch_wheel(version, None, requires=["sympy"], tag="py3-none-win_amd64", label=False))
            index.add(
                torch_wheel(version, None, requires=["sympy"], tag="py3-none-macosx_11_0_arm64", label=False)
            )
        if version in ("2.7.1", "2.10.0", "2.14.1"):
            vision = row["torchvision"]
            needs = ["numpy", "torch>=2.14.0" if version == "2.14.1" else f"torch=={version}"]
            pairs = [("torchvision", vision, needs)] + [("torchaudio", version, needs[1:])] * (
                version != "2.14.1"
            )
            for name, own, requires in pairs:
                index.add(companion(name, own, variant, targets_of(row), requires, True), f"whl/{variant}")
                if row["pypi_default"]:
                    index.add(companion(name, own, variant, targets_of(row), requires, False))
                    index.add(companion(name, own, "cpu", "", requires, True), "whl/cpu")
    index.add(companion("torchaudio", "2.11.0", "cu130", NEW, [], False))
    index.add(companion("torchvision", "0.29.2", "cu132", NEW, ["numpy", "torch>=2.14.0"], False))
    index.add(torch_wheel("2.17.0.dev20261201", "12.6", OLD), "whl/cu126")


def _nvidia(name, version, targets, major):
    # Like the real ones, the editions for each CUDA major install the same paths.
    files = {f"nvidia/{name}/lib/lib{name}.so.9": library(targets, (major - 4, 0)) + version.encode() * major}
    return wheel(f"nvidia-{name}-cu{major}", version, files=files)


def _add_jax(index):
    def extra(name, *needs):
        return [f"{need}; extra == '{name}'" for need in needs]

    for version, majors in (("0.4.30", [12]), ("0.5.3", [12]), ("0.12.1", [12, 13]), ("0.12.2", [13])):
        new = version.startswith("0.12")
        offered = [
            line
            for major in ([12, 13] if new else [12])
            for line in extra(f"cuda{major}", f"jax-cuda{major}-plugin[with-cuda]=={version}")
        ]
        offered += extra("cuda12-local", f"jax-cuda12-plugin=={version}") + extra("cpu", "numpy")
        index.add(wheel("jax", version, ["numpy", f"jaxlib=={version}", *offered]))
        index.add(wheel("jaxlib", version, ["numpy"], {"jaxlib/xla.so": b"\x7fELF"}))
        for major in majors:
            targets = NEW if major == 13 else f"50 60 {MID}" if new else f"{OLD} compute_90"
            nvcc = "nvidia-cuda-nvcc" if major == 13 else "nvidia-cuda-nvcc-cu12"
            needs = [
                f"jax-cuda{major}-pjrt=={version}",
                *extra("with-cuda", f"nvidia-cudnn-cu{major}>={'9.10' if new else '9.1'},<10", nvcc),
            ]
            code = library(targets, (major - 4, 0))
            index.add(
                wheel(f"jax-cuda{major}-plugin", version, needs, {f"jax_cuda{major}_plugin/_linalg.so": code})
            )
            index.add(
                wheel(
                    f"jax-cuda{major}-pjrt", version, files={f"jax_plugins/xla_cuda{major}/plugin.so": code}
                )
            )
    old = extra(
        "cuda12_pip", "jaxlib==0.4.13+cuda12.cudnn89", "nvidia-cudnn-cu12>=8.9", "nvidia-cuda-nvcc-cu12"
    )
    index.add(sdist("jax", "0.4.13", ["numpy", "scipy", *old]))
    index.add(wheel("jaxlib", "0.4.13", ["numpy"], {"jaxlib/xla.so": b"\x7fELF"}))
    index.add(
        wheel(
            "jaxlib",
            "0.4.13+cuda12.cudnn89",
            ["numpy"],
            {"jaxlib/xla.so": library("52 60 70 80 90 compute_90")},
        ),
        "jax/cuda12",
    )
    for name, version, known in (
        ("-cu12", "12.0.140", "50 60 70 75 80 90"),
        ("-cu12", "12.9.86", f"50 60 {MID}"),
        ("", "13.5.79", NEW),
    ):
        index.add(
            wheel(
                f"nvidia-cuda-nvcc{name}",
                version,
                files={f"nvidia/{'cuda_nvcc' if name else 'cu13'}/bin/ptxas": ptxas(version[:4], known)},
            )
        )


def populate(index):
    _add_torch(index)
    _add_jax(index)
    for (major, version), targets in CUDNN.items():
        index.add(_nvidia("cudnn", version, targets, major))
    for major in (12, 13):
        index.add(_nvidia("cusparselt", "0.7.1", "80 86 90", major))
        index.add(_nvidia("nccl", "2.28.9", f"60 {MID}" if major == 12 else NEW, major))
        cupy = {"cupy/cub.so": library(f"50 60 {MID}" if major == 12 else NEW, (major - 4, 0), links=major)}
        index.add(wheel(f"cupy-cuda{major}x", "14.3.0", ["numpy"], cupy))
    for version in TRITON.values():
        index.add(wheel("triton", version))
    for name, versions in (
        ("numpy", "1.26.4 2.6.0"),
        ("scipy", "1.12.0 1.18.1"),
        ("sympy", "1.14.0"),
        ("tqdm", "4.70.2"),
    ):
        for version in versions.split():
            index.add(wheel(name, version))
    for version, targets, major in (("1.26.0", OLD, 12), ("1.32.0", NEW, 13)):
        files = {"onnxruntime/libproviders_cuda.so": library(targets, links=major)}
        index.add(wheel("onnxruntime-gpu", version, ["numpy"], files))
    index.add(wheel("sentence-transformers", "6.0.1", ["torch>=1.11", "tqdm", "numpy; extra == 'train'"]))
    index.add(wheel("torchsde", "0.2.6", ["torch"]))
    index.add(wheel("unsloth", "2026.10.9", ["torch>=2.3,<2.15", "triton"]))
