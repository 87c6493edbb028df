"""Real shared libraries from the C compiler, so that the real dynamic loader can judge."""

import tempfile
from functools import cache
from pathlib import Path

from tests.support.running import succeed
from tests.support.wheels import fatbin, torch_wheel, wheel
from tests.support.world import OLD

#: A stand-in torch that passes archpin's training script, whatever that calls.
TRAINS = """
import ctypes, os, sys
ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib/libtorch_cpu.so"), os.RTLD_GLOBAL)
class Anything:
    type = "cpu"
    def __init__(self, *arguments, **settings): pass
    def __getattr__(self, name):
        if name.startswith("__"): raise AttributeError(name)
        return self
    __call__ = __mul__ = __mod__ = __enter__ = lambda self, *arguments, **settings: self
    __exit__ = lambda self, *arguments: None
    __lt__ = lambda self, other: True
    __ne__ = lambda self, other: False
    __iter__ = lambda self: iter(())
nn = cat = device = ones = full = randn = arange = allclose = manual_seed = no_grad = Anything()
"""


@cache
def shared(soname="", *, defines=(), uses=(), links=(), targets="", code="", flags=(), isa=(8, 0)):
    """The bytes of a library. `links` are the names of those that it needs."""
    source = [f"int {name}(void) {{ return 1; }}" for name in defines]
    source += [
        f"extern int {name}(void); int use_{at}(void) {{ return {name}(); }}" for at, name in enumerate(uses)
    ]
    if targets:
        source.append(f"const unsigned char kernels[] = {{{','.join(map(str, fatbin(targets, isa) * 3))}}};")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.c").write_text("\n".join([*source, code]))
        for name in links:
            Path(folder, name).write_bytes(shared(name))
        options = [*flags, *([f"-Wl,-soname,{soname}"] if soname else []), "-Wl,--no-as-needed"]
        succeed(
            "cc",
            "-shared",
            "-fPIC",
            "-o",
            "a.so",
            "a.c",
            *options,
            *(f"./{name}" for name in links),
            cwd=folder,
        )
        return Path(folder, "a.so").read_bytes()


def torch_exporting(version, *symbols, body="", requires=(), cuda="12.6"):
    library = {"torch/lib/libtorch_cpu.so": shared("libtorch_cpu.so", defines=symbols)}
    library["torch/lib/libtorch_python.so"] = shared(
        code=f'const char list[] = "\\0{" ".join(f"sm_{each}" for each in OLD.split())}";'
    )
    return torch_wheel(version, cuda, OLD, requires, body=TRAINS + body, label=False, files=library)


def extension(name, version, *symbols, requires=("torch",), library="_C.so", more=None):
    body = f"import ctypes, os, torch\nctypes.CDLL(os.path.join(os.path.dirname(__file__), {library!r}))\n"
    files = {f"{name}/__init__.py": body, f"{name}/{library}": shared(uses=symbols), **(more or {})}
    return wheel(name, version, requires, files)


def provider(name, version, *sonames, requires=()):
    """One of NVIDIA's library wheels."""
    folder = name.removeprefix("nvidia-").rpartition("-cu")[0].replace("-", "_")
    return wheel(
        name,
        version,
        requires,
        {f"nvidia/{folder}/lib/{each}": shared(each, targets=OLD) for each in sonames},
    )


def module(name, version, body, requires=()):
    return wheel(name, version, requires, {f"{name}/__init__.py": body}, tag="py3-none-any")
