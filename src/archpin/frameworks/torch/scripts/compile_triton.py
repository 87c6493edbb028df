"""Compile a reduction with Triton for a named GPU. No GPU is needed, and a failure may abort the process."""

import inspect
from functools import partial
from typing import Any, Iterator, Tuple

import triton
import triton.language as tl


@triton.jit
def total(values, result):  # type: ignore[no-untyped-def]  # Triton gives annotations a meaning.
    tl.store(result, tl.sum(tl.load(values + tl.arange(0, 128)), 0))


def compile_for(arch: int) -> None:
    if not hasattr(triton.compiler, "ASTSource"):  # Before 2.3.
        triton.compile(total, signature="*fp32,*fp32", cc=arch, num_stages=2)
        return
    named = (
        "constexprs" in inspect.signature(triton.compiler.ASTSource).parameters or triton.__version__ >= "3.2"
    )
    source = triton.compiler.ASTSource(
        total, dict.fromkeys(["values", "result"] if named else [0, 1], "*fp32")
    )
    try:
        from triton.backends.compiler import GPUTarget

        target: Any = GPUTarget("cuda", arch, 32)
    except ImportError:  # 2.3.
        target = ("cuda", arch)
    triton.compile(source, target=target)


def checks(settings: Any) -> Iterator[Tuple[str, str, Any]]:
    major, minor = settings["capability"]
    yield f"sm_{major}{minor}", "compilation", partial(compile_for, major * 10 + minor)
