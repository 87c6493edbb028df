"""Tiny extension sdists, and a stand-in nvcc that writes real fatbins."""

import sys
from pathlib import Path

from tests.support.wheels import metadata, packed

NVCC = """#!{python} -S
import re, struct, sys
words = sys.argv[1:]
if "--version" in words or "--dryrun" in words:
    sys.exit(print("Cuda compilation tools, release {release}, V{release}.0"))
source = open(words[words.index("-c") + 1]).read()
if "#error" in source:
    sys.exit("warning: something harmless\\nkernel.cu(3): error: identifier oops is undefined\\n  oops();")
entries = b"".join(
    struct.pack("<HHIQ8xHHI8xQ", 2, 257, 64, 8, 0, 8, int(arch), 0).ljust(64, b"\\0") + b"kernel\\0\\0"
    for arch in re.findall(r"code=sm_(\\d+)", " ".join(words))
)
with open(words[words.index("-o") + 1], "wb") as out:
    out.write(b"\\x50\\xed\\x55\\xba\\x01\\x00\\x10\\x00" + struct.pack("<Q", len(entries)) + entries)
"""

#: Runs setup.py, which leaves FLAGS, and then compiles as torch's build helper would.
BACKEND = """
import glob, os, runpy, subprocess, sys, zipfile
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    runpy.run_path("setup.py")
    os.mkdir(os.path.join(folder, INFO))
    open(os.path.join(folder, INFO, "METADATA"), "w").write(METADATA)
    return INFO
def build_wheel(folder, config_settings=None, metadata_directory=None, editable=False):
    setup = runpy.run_path("setup.py")
    torch = sys.modules.get("torch")
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(".", "").split(";")
    flags = setup.get("FLAGS") or [f"-gencode=arch=compute_{each},code=sm_{each}" for each in listed]
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "_C.so", "host.c"], check=True)
    library = open("_C.so", "rb").read()
    if os.environ.get("FORCE_CUDA") == "1" and not setup.get("CPU_ONLY"):
        print("[1/1] nvcc -c kernel.cu", flush=True)
        subprocess.run([os.environ["CUDA_HOME"] + "/bin/nvcc", "-c", "kernel.cu", "-o", "k.o", *flags], check=True)
        library += open("k.o", "rb").read()
    seen = {"torch": torch and torch.__version__, "environ": dict(os.environ), "settings": config_settings}
    seen["headers"] = [os.path.basename(each) for each in glob.glob(os.environ["CUDA_HOME"] + "/include/*")]
    files = {f"{MODULE}/__init__.py": f"SEEN = {seen!r}", f"{MODULE}/_C.so": library}
    files |= {f"{INFO}/METADATA": METADATA, f"{INFO}/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: py3-none-linux_x86_64"}
    name = INFO.replace(".dist-info", "-py3-none-linux_x86_64.whl")
    with zipfile.ZipFile(os.path.join(folder, name), "w") as archive:
        for path, data in files.items():
            archive.writestr(path, data)
        archive.writestr(f"{INFO}/RECORD", "".join(f"{path},,\\n" for path in [*files, f"{INFO}/RECORD"]))
    with open(os.environ["BUILDS"], "a") as count:
        count.write("x")
    return name
build_editable = build_wheel
"""


def nvcc_script(release):
    return NVCC.format(python=sys.executable, release=release)


def toolkit(folder, release):
    """Gives its CUDA_HOME."""
    (home := Path(folder).absolute()).joinpath("bin").mkdir(parents=True)
    (home / "bin/nvcc").write_text(nvcc_script(release))
    (home / "bin/nvcc").chmod(0o755)
    return home


def extension_files(
    name,
    version,
    setup="import torch",
    requires=(),
    build_requires=(),
    kernel="",
    host="int f(void) { return 0; }",
):
    module = name.replace("-", "_")
    names = f"MODULE, INFO, METADATA = {module!r}, '{module}-{version}.dist-info', {metadata(name, version, requires)!r}"
    system = f'[build-system]\nrequires = {list(build_requires)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return {
        "pyproject.toml": system,
        "backend.py": names + BACKEND,
        "setup.py": setup,
        "kernel.cu": kernel,
        "host.c": host,
    }


def extension_sdist(name, version, *, recorded=True, **settings):
    """As setuptools leaves it: the requirements are `recorded` only in the egg-info."""
    files, egg = extension_files(name, version, **settings), f"{name.replace('-', '_')}.egg-info"
    files["PKG-INFO"] = metadata(name, version)
    if recorded:
        files |= {
            f"{egg}/PKG-INFO": files["PKG-INFO"],
            f"{egg}/requires.txt": "\n".join([*settings.get("requires", ()), "", "[test]", "pytest"]),
        }
    return packed(name.replace("-", "_"), version, files)
