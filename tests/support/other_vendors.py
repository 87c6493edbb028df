"""Tiny ROCm and XPU wheels, with real offload bundles inside, and the kernel's files for such GPUs."""

import json
import struct
import zlib
from pathlib import Path

import zstandard

from tests.support.wheels import sdist, wheel
from tests.support.world import DATA

BUILDS = json.loads((DATA / "torch-builds-amd-intel.json").read_text())


def bundle(targets, version=0, method=1, *, payload=b"code"):
    """Version 0 is a plain bundle."""
    ids = [b"host-x86_64-unknown-linux-gnu-"] + [
        f"hipv4-{'spirv64' if 'spirv' in each else 'amdgcn'}-amd-amdhsa--{each}".encode()
        for each in targets.split()
    ]
    table = b"".join(struct.pack("<QQQ", 4096, len(payload), len(each)) + each for each in ids)
    plain = (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids)) + table).ljust(4096, b"\0") + payload
    if not version:
        return plain
    stream = zstandard.compress(plain) if method else zlib.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(stream), len(plain)),
        3: struct.pack("<QQ", 32 + len(stream), len(plain)),
    }
    return b"CCOB" + struct.pack("<HH", version, method) + sizes[version] + bytes(8) + stream


def hip_library(targets, major=7, version=3, names=b""):
    start = b"\x7fELF" + bytes(60) + f"__hipRegisterFatBinary\0libamdhip64.so.{major}\0".encode() + names
    return start.ljust(4096, b"\0") + bundle(targets, version)


def rocm_torch(version, label, targets, blas=None, requires=(), *, body="", tag=None, files=None):
    """Without `blas`, it bundles no ROCm."""
    hip = {"rocm10": "7.15"}.get(label[:6], ".".join(label[4:].split(".")[:2]))
    members = {
        "torch/__init__.py": body,
        "torch/version.py": f"__version__ = '{version}+{label}'\ncuda = None\nhip: str = '{hip}.4-abc'\nxpu = None\n",
        "torch/lib/libtorch_python.so": b"\x7fELF\0gfx90a\0text\0" + targets.encode() + b"\0",
    }
    if blas is not None:
        members["torch/lib/librocblas.so"] = hip_library("gfx900 gfx1010 gfx1031 gfx1100")
        members["torch/lib/rocblas/library/TensileLibrary_Type_HH_fallback_gfx906-xnack-.hsaco"] = ""
        members |= {f"torch/lib/rocblas/library/TensileLibrary_lazy_{each}.dat": "" for each in blas}
    return wheel("torch", f"{version}+{label}", requires, members | (files or {}), tag)


def xpu_torch(version, targets, requires=(), tag=None):
    members = {
        "torch/__init__.py": "",
        "torch/version.py": f"__version__ = '{version}+xpu'\ncuda = None\nhip = None\nxpu = '20250302'\n",
        "torch/lib/libtorch_python.so": b"\x7fELF\0a,b\0" + ",".join(targets).encode() + b"\0",
    }
    return wheel("torch", f"{version}+xpu", requires, members, tag)


def add_pytorch_builds(index, rows=BUILDS):
    """The PyTorch index's ROCm and XPU builds, and PyPI's stubs of what they need."""
    published = set()

    def add(built, folder="files"):
        if (built[0], folder) not in published:
            published.add((built[0], folder))
            index.add(built, folder)

    for name in ("rocm", "rocm-sdk-core", "triton-rocm"):
        add(wheel(name, "0.1.0"))
    for row in rows:
        version, label, folder = row["version"], row["variant"], f"whl/{row['variant']}"
        tag, requires = (
            "py3-none-win_amd64" if "win" in row["platform"] else None,
            ["sympy", *row["runtime_pins"]],
        )
        if row["triton_name"]:
            triton = (row["triton"] or "3.5.0").lstrip("~=")
            requires.append(f"{row['triton_name']}=={triton}")
            add(
                wheel(
                    row["triton_name"], triton, files={"triton/__init__.py": "amd = 1"}, tag="py3-none-any"
                ),
                "whl",
            )
        for pin in row["runtime_pins"]:
            name, own = pin.partition("[")[0].partition("==")[0], pin.partition("==")[2].replace("*", "0")
            if name == "rocm":
                extras = [f"rocm-sdk-core=={own}; extra == '{each}'" for each in ("libraries", "device-all")]
                add(sdist(name, own, extras), folder)
                add(wheel("rocm-sdk-core", own), folder)
            else:
                add(wheel(name, own))
        if label == "xpu":
            add(xpu_torch(version, row["archs"], requires, tag), folder)
        else:
            blas = None if row["runtime_pins"] else set(row["archs"]) - set(row["rocblas_lacks"] or ())
            add(rocm_torch(version, label, " ".join(row["archs"]), blas, requires), folder)
        if row["torchvision"]:
            vision = {"torchvision/__init__.py": "", "torchvision/version.py": f"__version__ = '0+{label}'\n"}
            code = b"\x7fELF" if label == "xpu" else hip_library(" ".join(row["archs"]))
            vision["torchvision/_C.so"] = code
            add(
                wheel("torchvision", f"{row['torchvision']}+{label}", [f"torch=={version}"], vision, tag),
                folder,
            )


class Machine:
    """A root folder with the kernel's files for some GPUs."""

    def __init__(self, root):
        self.root, self._nodes = Path(root), 1
        self.write("sys/class/kfd/kfd/topology/nodes/0/properties", "cpu_cores_count 8\nsimd_count 0\n")

    def write(self, path, text=""):
        (file := self.root / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def amd(self, version, device, *, passed=True, **more):
        """Unless it is `passed` into the container, it has no device file."""
        minor = 127 + self._nodes
        said = {
            "simd_count": 96,
            "gfx_target_version": version,
            "device_id": device,
            "drm_render_minor": minor,
        }
        lines = "".join(f"{key} {value}\n" for key, value in (said | more).items() if value is not None)
        self.write(f"sys/class/kfd/kfd/topology/nodes/{self._nodes}/properties", lines)
        self._nodes += 1
        for name in ("dev/kfd", f"dev/dri/renderD{minor}") if passed else ():
            self.write(name)
        return self

    def intel(self, device, address="0000:03:00.0", *, passed=True):
        for name, value in (("class", 0x030000), ("vendor", 0x8086), ("device", device)):
            self.write(
                f"sys/bus/pci/devices/{address}/{name}", f"{value:#06x}\n".replace("0x30000", "0x030000")
            )
        if passed:
            self.write("dev/dri/renderD150")
        return self
