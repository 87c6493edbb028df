"""Tiny wheels and sdists, with real fatbins inside."""

import base64
import hashlib
import io
import platform
import re
import struct
import tarfile
import zipfile
from pathlib import Path

NATIVE = f"py3-none-manylinux_2_17_{platform.machine()}"
PURE = "py3-none-any"


def fatbin(targets, isa=(8, 0), *, zstd=False, payload=b"kernel\0\0"):
    """`targets` is such as "sm_80 sm_90a compute_90". Bare numbers are cubins."""
    entries = b""
    for word in targets.split():
        kind, arch, suffix = re.fullmatch(r"(sm_|compute_|)(\d+)([af]?)", word).groups()
        flags = {"": 0, "a": 0x100000, "f": 0x200000}[suffix] | (0x8000 if zstd else 0)
        ptx = kind == "compute_"
        header = struct.pack(
            "<HHIQ8xHHI8xQ", 1 if ptx else 2, 257, 64, len(payload), isa[1], isa[0], int(arch), flags
        )
        entries += header.ljust(64, b"\0") + payload
    return b"\x50\xed\x55\xba\x01\x00\x10\x00" + struct.pack("<Q", len(entries)) + entries


def library(targets, isa=(8, 0), *, links=None, **settings):
    needed = f"libcudart.so.{links}\0".encode() if links else b""
    return (
        b"\x7fELF" + bytes(60) + b".nv_fatbin\0" + needed + (fatbin(targets, isa, **settings) + bytes(8)) * 3
    )


def metadata(name, version, requires=(), python=None):
    extras = dict.fromkeys(extra for line in requires for extra in re.findall(r"extra == '([^']+)'", line))
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"] if python else []
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires)]) + "\n"


def wheel(name, version, requires=(), files=None, tag=None, python=None):
    """Gives the file name and the bytes."""
    stem = f"{name.replace('-', '_')}-{version}"
    tag = tag or (NATIVE if files else PURE)
    members = dict(files or {f"{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\n"})
    members[f"{stem}.dist-info/METADATA"] = metadata(name, version, requires, python)
    members[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    buffer, record = io.BytesIO(), ""
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            info = zipfile.ZipInfo(path)
            info.external_attr = (0o100755 if "/bin/" in path else 0o100644) << 16
            archive.writestr(info, data, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(data)}\n"
        archive.writestr(zipfile.ZipInfo(f"{stem}.dist-info/RECORD"), f"{record}{stem}.dist-info/RECORD,,\n")
    return f"{stem}-{tag}.whl", buffer.getvalue()


def torch_wheel(version, cuda, targets="", requires=(), *, body="", tag=None, label=True, files=None):
    local = "cu" + cuda.replace(".", "") if cuda else "cpu"
    declared = " ".join(word if "_" in word else f"sm_{word}" for word in targets.split())
    bindings = "torch_python.dll" if tag and "win" in tag else "libtorch_python.so"
    files = {
        "torch/__init__.py": f"from torch.version import __version__\n{body}",
        "torch/version.py": f"__version__ = '{version}+{local}'\ncuda: 'str | None' = {cuda!r}\n",
        f"torch/lib/{bindings}": b"\x7fELF\0text\0" + declared.encode() + b"\0more",
        **(files or {}),
    }
    return wheel("torch", f"{version}+{local}" if label else version, requires, files, tag)


def ptxas(release, known):
    """A script that answers as ptxas does."""
    return (
        f'#!/bin/sh\ncase "$1" in --gpu-name=sm_*) case " {known} " in *" ${{1#*sm_}} "*) ;;\n'
        "*) echo \"ptxas fatal : Value '${1#*=}' is not defined for option 'gpu-name'\"; exit 255;; esac;; esac\n"
        f'echo "Cuda compilation tools, release {release}, V{release}.0"\n'
    )


def source_files(name, version, requires=()):
    """A project with a backend of its own, so that building it needs no index."""
    filename, data = wheel(name, version, requires)
    backend = (
        "import os\n"
        "def build_wheel(folder, config_settings=None, metadata_directory=None):\n"
        f"    open(os.path.join(folder, {filename!r}), 'wb').write({data!r})\n"
        f"    return {filename!r}\n"
        "build_editable = build_wheel\n"
    )
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return {"pyproject.toml": system, "backend.py": backend}


def project(folder, name, version, requires=(), tables=None):
    """Write such a project to a folder. With `tables`, its pyproject.toml has a [project] table, and those."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path, text in source_files(name, version, requires).items():
        if tables is not None and path == "pyproject.toml":
            text += f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {list(requires)}\n{tables}'
        Path(folder, path).write_text(text)
    return Path(folder).absolute()


def save(built, folder="."):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, built[0]).write_bytes(built[1])
    return Path(folder, built[0]).absolute()


def sdist(name, version, requires=()):
    return packed(
        name, version, {**source_files(name, version, requires), "PKG-INFO": metadata(name, version)}
    )


def packed(name, version, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in files.items():
            info = tarfile.TarInfo(f"{name}-{version}/{path}")
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", buffer.getvalue()


class InMemory:
    """Bytes for an `Archive` to read."""

    def __init__(self, data):
        self.data, self.size = data, len(data)

    def read(self, start, length):
        return self.data[start : start + length]
