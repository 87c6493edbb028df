"""Import packages, touch what they load lazily, load their native libraries, and compute with them."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
import re
import runpy
import signal
import sys
import time
from functools import partial
from typing import Any, Iterator

#: How long to spend on the lazy names of a package that has no row in indexes/trials.toml.
LAZY_SECONDS = 2
IMPORTED: set[str] = set()


def installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def use(package: dict[str, Any]) -> None:
    names: dict[str, Any] = {"installed": installed}
    exec(package["before"], names)
    module, top = importlib.import_module(package["module"]), package["module"].partition(".")[0]
    if package["touch"]:
        exec(package["touch"], {**names, top: sys.modules[top]})
    elif package["requested"]:
        touch_lazy_names(module)
    IMPORTED.add(package["name"])


def touch_lazy_names(module: Any) -> None:
    deadline = time.monotonic() + LAZY_SECONDS
    for name in list(vars(module).get("__all__") or dir(module)):
        if time.monotonic() > deadline:
            return
        try:
            getattr(module, name)
        except Exception as error:
            if is_mismatch(error, module.__name__):
                raise


def is_mismatch(error: BaseException, own: str) -> bool:
    """Whether another package is there and lacks a name. An optional one that is absent is no fault."""
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ModuleNotFoundError):
        other = (error.name or own).partition(".")[0]
        return other != own.partition(".")[0] and other in sys.modules
    if isinstance(error, ImportError):
        return bool(error.name) and not str(error.name).startswith(own)
    text = str(error)
    return isinstance(error, AttributeError) and text.startswith("module '") and f"'{own}" not in text


def link_error(path: str) -> str:
    """What the dynamic loader says against a library.

    It is loaded in a fork: a plug-in may crash without its host, but only after it has been linked.
    """
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        signal.alarm(60)
        try:
            ctypes.CDLL(path)
        except OSError as error:
            os.write(writer, str(error).encode()[:2000])
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader, encoding="utf-8", errors="replace") as said:
        return said.read()


def load(groups: list[list[str]], symbols: str) -> None:
    """One library of each group must load."""
    for paths in groups:
        errors = []
        for path in paths:
            errors.append(link_error(path))
            if not is_fault(errors[-1], path, symbols):
                break
        else:
            raise OSError(errors[0])


def is_fault(error: str, path: str, symbols: str) -> bool:
    """A package may load its other libraries, and so their symbols, only just before this one."""
    symbol = error.partition("undefined symbol: ")[2]
    if symbol:
        return ", version " in symbol or bool(re.match(symbols, symbol))
    folder, name = os.path.dirname(path), error.partition(": cannot open")[0]
    return bool(error) and not any(name in files for _, _, files in os.walk(folder))


def compute(script: str, on_gpu: bool) -> None:
    runpy.run_path(script)["run"](on_gpu)


def checks(settings: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    for package in settings["packages"]:
        name = package["name"]
        yield "", f"import {name}", partial(use, package)
        if name in IMPORTED and package["libraries"]:
            yield "", f"load {name}", partial(load, package["libraries"], settings["symbols"])
        if name in IMPORTED and package["operation"]:
            yield "", f"run {name}", partial(compute, package["operation"], package["on_gpu"])
