"""What a project's source says about its metadata and its build, without running any of it."""

from __future__ import annotations

import ast
import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.requirements import Requirement

from archpin import limits, toml
from archpin.index.pages import parse_version
from archpin.wheels.metadata import Metadata, header_fields

_COMPILED = re.compile(
    r"\.(c|cc|cpp|cu|f|f90|go|hip|pyx|rs|sycl)$|(Makefile|CMakeLists\.txt|meson\.build)$", re.IGNORECASE
)
_WANTED = re.compile(r"PKG-INFO|pyproject\.toml|setup\.py|(src/)?[^/]+\.egg-info/(requires\.txt|PKG-INFO)")
#: Conditions for other systems and other vendors' GPUs.
_ELSEWHERE = re.compile(r"(?<![a-z])(hip|rocm|mps|darwin|win32|windows)(?![a-z])", re.IGNORECASE)
_LEGACY = ("setuptools.build_meta:__legacy__", ("setuptools>=40.8.0",))
_MOST_FILES = 100_000


class Source(NamedTuple):
    #: What it states for certain, and what its author's own build recorded.
    certain: Metadata | None = None
    recorded: Metadata | None = None
    #: The kinds of its files that are compiled, such as "cpp".
    languages: tuple[str, ...] = ()
    #: The modules that its setup.py always imports, those that it only tries to, and all that it names.
    imports: tuple[str, ...] = ()
    tries: tuple[str, ...] = ()
    mentions: tuple[str, ...] = ()
    #: The variables that its setup.py reads.
    variables: tuple[str, ...] = ()
    #: The newest C++ standard that its setup.py hard-codes, such as 17.
    standard: int = 0
    backend: str = _LEGACY[0]
    backend_path: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = _LEGACY[1]

    @classmethod
    def from_json(cls, data: list[Any]) -> Source:
        stated = (each and Metadata.from_json(each) for each in data[:2])
        return cls(*stated, *(tuple(each) if isinstance(each, list) else each for each in data[2:]))  # type: ignore[arg-type]


def in_archive(path: Path, inside: str = "") -> Source:
    """An archive that cannot be read says nothing. Its build will then say why."""
    import tarfile
    import zipfile

    def below_top(name: str) -> str:
        return name.removeprefix("./").partition("/")[2].removeprefix(f"{inside}/")

    with contextlib.suppress(tarfile.TarError, zipfile.BadZipFile, OSError, EOFError):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as packed:
                return _scan((below_top(name), partial(packed.open, name)) for name in packed.namelist())
        with tarfile.open(path) as archive:
            members = (each for each in _within_limit(archive) if each.isfile())
            return _scan((below_top(each.name), partial(archive.extractfile, each)) for each in members)
    return Source(languages=("unknown",))


def _within_limit(members: Iterable[Any]) -> Iterator[Any]:
    for member in members:
        if member.offset > limits.INFLATED_BYTES:
            raise EOFError
        yield member


def in_folder(folder: Path) -> Source:
    """Its subfolders are searched only if it has a setup.py. An egg-info may be stale, and is not read."""

    def entries() -> Iterator[tuple[str, Callable[[], Any]]]:
        count = 0
        for place, folders, names in os.walk(folder):
            is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
            folders[:] = (
                []
                if is_environment
                else [each for each in folders if not each.startswith(".") and not each.endswith("-info")]
            )
            for path in (Path(place, name) for name in names if name != "PKG-INFO"):
                yield path.relative_to(folder).as_posix(), partial(path.open, "rb")
            if (count := count + len(names)) > _MOST_FILES or not (folder / "setup.py").exists():
                return

    return _scan(entries())


def _scan(entries: Iterable[tuple[str, Callable[[], Any]]]) -> Source:
    files, languages = {}, set()
    for name, opened in entries:
        if match := _COMPILED.search(name):
            languages.add((match[1] or match[2]).lower())
        elif _WANTED.fullmatch(name):
            with opened() as stream:
                files[re.sub(r".*\.egg-info/", "egg/", name)] = stream.read(limits.METADATA_BYTES)
    project: dict[str, Any] = {}
    with contextlib.suppress(ValueError):
        project = toml.loads(files.get("pyproject.toml", b"").decode())
    certain = _certain(files.get("PKG-INFO", b"")) or from_pyproject(project)
    source = Source(certain, _recorded(files), tuple(sorted(languages)))
    with contextlib.suppress(TypeError, AttributeError):
        system = project.get("build-system", {})
        source = source._replace(
            backend=str(system.get("build-backend", source.backend)),
            backend_path=tuple(map(str, system.get("backend-path", ()))),
            build_requires=tuple(map(str, system.get("requires", source.build_requires))),
        )
    return _with_setup(source, files.get("setup.py", b""))


def _with_setup(source: Source, setup: bytes) -> Source:
    try:
        tree = ast.parse(re.sub(rb"\\[^\n'\"]", b"", setup))  # An invalid escape would print a warning.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return source
    found: dict[str, set[str]] = {"": set(), "try": set(), "if": set()}
    standards = [0]
    for node, guard, is_elsewhere in _walk(tree, "", False):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = (
                [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module or ""]
            )
            found[guard].update(each.partition(".")[0] for each in modules)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and not is_elsewhere:
            standards += map(int, re.findall(r"-std=(?:c|gnu)\+\+(1[147]|2\d)", node.value))
    variables = re.findall(rb"""(?:getenv\(|environ(?:\.get\(|\[))\s*["'](\w+)""", setup)
    return source._replace(
        imports=tuple(sorted(found[""])),
        tries=tuple(sorted(found["try"])),
        mentions=tuple(sorted(set().union(*found.values()))),
        variables=tuple(sorted({each.decode() for each in variables})),
        standard=max(standards),
    )


def _walk(node: ast.AST, guard: str, is_elsewhere: bool) -> Iterator[tuple[ast.AST, str, bool]]:
    """Each node, with what it depends on ("if", "try" or nothing) and whether it is for another system."""
    yield node, guard, is_elsewhere
    test = ast.unparse(node.test) if isinstance(node, ast.If) else ""
    if test and "__name__" not in test:
        guard = "if"
    elif isinstance(node, ast.Try):
        guard = guard or "try"
    is_foreign = bool(_ELSEWHERE.search(test)) and not re.search(r"\bnot\b|!=|\bor\b", test)
    for child in ast.iter_child_nodes(node):
        in_body = isinstance(node, ast.If) and child in node.body
        yield from _walk(child, guard, is_elsewhere or (is_foreign and in_body))


def _certain(pkg_info: bytes) -> Metadata | None:
    """PEP 643 says when PKG-INFO can be trusted."""
    fields = header_fields(pkg_info)
    version = parse_version("".join(fields["metadata-version"]))
    dynamic = {"requires-dist", "provides-extra"} & {name.lower() for name in fields["dynamic"]}
    return Metadata.from_fields(fields) if version and version.release >= (2, 2) and not dynamic else None


def _recorded(files: Mapping[str, bytes]) -> Metadata | None:
    """An old setuptools kept the requirements only in the egg-info folder."""
    fields = header_fields(files.get("PKG-INFO", b""))
    if not (
        fields["name"] and (fields["requires-dist"] or "egg/PKG-INFO" in files or "egg/requires.txt" in files)
    ):
        return None
    section = ""
    for line in filter(
        None,
        map(
            str.strip,
            (
                "" if fields["requires-dist"] else files.get("egg/requires.txt", b"").decode(errors="replace")
            ).splitlines(),
        ),
    ):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            section = " and ".join(filter(None, [marker and f"({marker})", extra and f"extra == '{extra}'"]))
        else:
            fields["requires-dist"].append(f"{line} ; {section}" if section else line)
    return Metadata.from_fields(fields)


def from_pyproject(data: Mapping[str, Any]) -> Metadata | None:
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        project = data["project"]
        if {"dependencies", "optional-dependencies", "requires-python"} & set(project.get("dynamic", ())):
            return None
        requires, extras = list(project.get("dependencies", ())), project.get("optional-dependencies", {})
        for extra, lines in extras.items():
            for requirement in map(Requirement, lines):
                own = f"({requirement.marker}) and " if requirement.marker else ""
                requirement.marker = Marker(f"{own}extra == '{extra}'")
                requires.append(str(requirement))
        python = project.get("requires-python", "")
        return Metadata(project["name"], project["version"], python, tuple(requires), tuple(extras))
    return None
