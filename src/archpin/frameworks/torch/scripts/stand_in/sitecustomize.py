"""On the path of a setup.py that is only asked for its metadata, this makes torch seem to be installed."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from typing import Any
from unittest.mock import MagicMock


def extension(name: str, sources: list[Any], *_: Any, **__: Any) -> Any:
    from setuptools import Extension

    return Extension(name, list(map(str, sources)))


def build_command() -> Any:
    from setuptools.command.build_ext import build_ext

    return type("BuildExtension", (build_ext,), {"with_options": classmethod(lambda cls, **_: cls)})


class StandIn:
    """Finds and loads any module of torch's family."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        loader: Any = self
        is_own = name.partition(".")[0] in ("torch", "torchvision", "torchaudio")
        return ModuleSpec(name, loader, is_package=True) if is_own else None

    def create_module(self, spec: ModuleSpec) -> Any:
        module = MagicMock(__version__="2.7.0", __file__=__file__, __path__=[], __spec__=spec)
        if spec.name in ("torch", "torch.version"):
            (module.version if spec.name == "torch" else module).configure_mock(cuda="12.6", hip=None)
            module.cuda.is_available.return_value = module.backends.mps.is_available.return_value = False
            module.__config__ = MagicMock(parallel_info=str, show=str)
        elif spec.name == "torch.__config__":
            module.parallel_info = module.show = str
        elif spec.name == "torch.utils.cpp_extension":
            module.configure_mock(
                CppExtension=extension, CUDAExtension=extension, BuildExtension=build_command()
            )
            module.configure_mock(CUDA_HOME=None, ROCM_HOME=None, HIP_HOME=None, IS_HIP_EXTENSION=False)
        return module

    def exec_module(self, module: Any) -> None:
        pass


finder: Any = StandIn()
sys.meta_path.insert(0, finder)
