"""Try the packages that matter: import each, load its libraries, and compute with those that we know."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from archpin import registry
from archpin.audit.environment import Environment
from archpin.model.linkage import is_bundled, plain_name
from archpin.planning.installed import InstalledPackages
from archpin.planning.model import Package
from archpin.plugins import rules
from archpin.plugins.packages import rules_for
from archpin.tables import table
from archpin.target.installed import Installed
from archpin.tasks import concurrently
from archpin.validate.modules import main_module
from archpin.validate.run import SCRIPTS, Result

#: Below this many, ordinary packages are not worth a second process.
_BATCH = 24
_INSTALLERS = {"archpin", "pip", "setuptools", "uv", "wheel"}


def seemingly_requested(present: InstalledPackages) -> set[str]:
    """uv marks every package as requested, so there it is those that nothing needs."""
    needed = {need.name for name in present.installed for need in present.needs(name)}
    own = {name: each for name, each in present.installed.items() if each.local and not each.owner}
    by_pip = {name for name, each in own.items() if each.read("INSTALLER").strip() == b"pip"}
    marked = {name for name in by_pip if (own[name].info / "REQUESTED").exists()}
    return (marked | (own.keys() - needed - by_pip)) - _INSTALLERS


def _computes(package: Package) -> bool:
    return rules.is_framework(package.name) or bool(package.facts and package.facts.uses_gpu)


class Trials:
    """The trials for some packages of an environment."""

    def __init__(
        self, env: Environment, packages: Mapping[str, Package], requested: Collection[str], *, on_gpu: bool
    ) -> None:
        """`packages` are those to choose from. `on_gpu` says whether a target GPU is in this machine."""
        self.env, self._packages, self._requested, self._on_gpu = env, packages, requested, on_gpu
        self._engines = {
            name
            for name, each in packages.items()
            if _computes(each)
            and (name in env.packages or not rules.is_framework(name))
            and not rules.is_brought_along(name)
        }

    def within(self, env: Environment, changes: Iterable[Package]) -> Trials:
        """The same trials, after these changes."""
        packages = {**self._packages, **{each.name: each for each in changes}}
        return Trials(env, packages, self._requested, on_gpu=self._on_gpu)

    def subjects(self) -> list[str]:
        """Each that was requested, has device code, or depends on one that computes. Not frameworks."""

        def matters(name: str) -> bool:
            if (
                rules.is_framework(name)
                or rules.is_brought_along(name)
                or rules_for(name).planned_through(name) != name
            ):
                return False
            if name in self._requested or name in self._engines or rules_for(name).role(name) == "companion":
                return True
            if not self._engines:
                return False
            return (
                bool(self.closure(name) & self._engines) or name.replace("-", "_") in table("trials")["touch"]
            )

        return [name for name in self._packages if name in self.env.present.installed and matters(name)]

    def run(self, names: Iterable[str]) -> list[Result]:
        """Packages that share a framework share a process, so that it is imported once."""
        below = {name: self.closure(name) for name in names if self._module(name)}
        groups: dict[str, list[str]] = defaultdict(list)
        for name in sorted(below, key=lambda name: (len(below[name]), name)):
            engines = below[name] & self._engines
            groups[
                min(engines, key=lambda each: (not rules.is_framework(each), each != name, each), default="")
            ].append(name)
        plain, cores = groups.pop("", []), os.cpu_count() or 1
        parts = min(cores, -(-len(plain) // _BATCH))
        batches = [*groups.values(), *(plain[start::parts] for start in range(parts))]
        found = [
            result for results in concurrently(self._batch, batches, max(2, cores)) for result in results
        ]
        return sorted(found, key=lambda result: len(below[result.package]))

    def closure(self, name: str) -> set[str]:
        """A package and all that it needs."""
        present, found, pending = self.env.present, {name}, [name]
        while pending:
            user = pending.pop()
            fresh = {need.name for need in present.needs(user)} | {rules_for(user).framework}
            pending += (fresh := (fresh & present.installed.keys()) - found)
            found |= fresh
        return found

    def _batch(self, names: list[str]) -> list[Result]:
        """A failure after another package may be that one's doing, so it is tried again in a new process."""
        results: list[Result] = []
        confirmed: set[str] = set()
        while names:
            outcome = self._exercise(names)
            failed = [
                each for each in outcome if not each.ok and each.detail.partition("\n")[0] not in confirmed
            ]
            if failed and failed[0].package == names[0]:
                confirmed.add(failed.pop(0).detail.partition("\n")[0])
                failed = [each for each in failed if each.detail.partition("\n")[0] not in confirmed]
            done = {each.package for each in outcome} - {each.package for each in failed} | {names[0]}
            results += (each for each in outcome if each.package in done)
            names = [name for name in names if name not in done]
        return results

    def _exercise(self, names: Sequence[str]) -> list[Result]:
        env, trials = self.env, table("trials")
        patterns = (each.symbols.pattern.decode() for each in registry.frameworks() if each.symbols)
        settings = {"packages": list(map(self._settings, names)), "symbols": "|".join(patterns) or "$^"}
        variables = dict(trials["variables"])
        if not self._on_gpu:
            variables |= {**env.context.vendor.without_gpus, **trials["variables_without_gpu"]}
        results = []
        for result in env.exercise(names[0], SCRIPTS / "import_packages.py", settings, **variables):
            name = result.check.partition(" ")[2] or names[0]
            is_excused = not result.ok and not self._on_gpu and re.search(trials["needs_gpu"], result.detail)
            if not result.ok and (is_excused or re.search(trials["needs_user"], result.detail)):
                result = result._replace(ok=True, tried=False)
            results.append(result._replace(package=name))
        return results

    def _module(self, name: str) -> str | None:
        installed = self.env.present.installed[name]
        stated = [f"{each}.py" for each in installed.read("top_level.txt").decode(errors="replace").split()]
        if installed.origin == "editable" or not installed.record:
            return main_module(name, stated or _in_checkout(installed))
        return main_module(name, installed.record)

    def _settings(self, name: str) -> dict[str, Any]:
        package, module = self._packages[name], self._module(name) or ""
        operation = self.env.context.vendor.operation(module)
        return {
            "name": name,
            "module": module,
            "before": table("trials")["before"].get(module, ""),
            "touch": table("trials")["touch"].get(module, ""),
            "requested": name in self._requested,
            "libraries": self._libraries(package),
            "operation": str(operation or ""),
            "on_gpu": self._on_gpu and _computes(package),
        }

    def _libraries(self, package: Package) -> list[list[str]]:
        """Those that its verdict rests on, and an extension's main one. Each group holds alternatives."""
        present, facts = self.env.present, package.facts
        if self.env.context.system != "linux" or package.needs_build or present.finds_libraries(package.name):
            return []
        installed, linkage = present.installed[package.name], present.loading.binary(package).linkage
        names = {plain_name(code.library) for code in facts.code} if facts else set()
        if linkage.is_extension:
            main = next(each.name for each in linkage.libraries if not is_bundled(each.name))
            names |= {each.name for each in linkage.libraries if _family(each.name) == _family(main)}
        groups = defaultdict(list)
        for path in (path for path in installed.record if ".so" in path and plain_name(path) in names):
            groups["" if facts and facts.alternatives else _family(plain_name(path))].append(
                str(installed.info.parent / path)
            )
        return list(groups.values())


def _family(library: str) -> str:
    """One name for a library's copies for several versions of something else."""
    return re.sub(r"\d+", "", library)


def _in_checkout(installed: Installed) -> Iterator[str]:
    """The packages in the folders that an editable install puts on the path."""
    for path in (installed.info.parent / each for each in installed.record if each.endswith(".pth")):
        for folder in filter(
            os.path.isdir, path.read_text(errors="replace").splitlines() if path.exists() else ()
        ):
            wanted = installed.name.replace("-", "_")
            yield from (
                each
                for each in (f"{wanted}/__init__.py", f"{wanted}.py")
                if os.path.isfile(f"{folder}/{each}")
            )
