"""Faults in the installed packages themselves: their device code, and how they fit together."""

from __future__ import annotations

from collections.abc import Iterator

from archpin.audit.environment import Environment
from archpin.environment import hiding
from archpin.model.findings import Finding
from archpin.model.verdicts import Reason, Status
from archpin.planning.candidates import allows
from archpin.planning.installed import rival_editions
from archpin.planning.model import Package
from archpin.planning.twins import are_twins, suspects
from archpin.plugins import rules
from archpin.plugins.packages import framework_of, rules_for
from archpin.resolver.model import Need


def device_code(env: Environment) -> Iterator[Finding]:
    for name, package in env.packages.items():
        verdict = package.verdict
        if verdict and verdict.status is Status.CANNOT:
            evidence = f" It was built for: {verdict.evidence}." if verdict.code is Reason.NO_CODE else ""
            message = f"{package} cannot use the GPU: {verdict.reason}.{evidence}"
            yield (
                Finding("warning", name, message, "")
                if name in env.context.accepted
                else env.fault(name, message)
            )
        elif why := rules.floor(package.release, env.devices):
            yield Finding("warning", name, f"{package} is unsupported here: {why}.", env.install(name))
        for message, remedy in rules.faults(package.release, env.devices):
            yield Finding("warning", name, message, env.install(remedy))


def hidden(env: Environment) -> Iterator[Finding]:
    for name in filter(rules.stands_alone, env.packages):
        if path := hiding.hidden_by(env.present.installed[name], env.interpreter):
            message = f"Python imports {path} in place of {env.packages[name]}."
            yield Finding("error", name, message, hiding.uncover(path, name, env.interpreter, env.environ))


def requirements(env: Environment) -> Iterator[Finding]:
    """Requirements between GPU packages, stated or not. `pip check` sees only the stated ones."""
    present = env.present
    for name in present.installed:
        package = env.packages.get(name) or Package.on_disk(present.installed[name])
        if rules_for(name).is_metapackage(name) or (name not in env.packages and rules.is_gpu_name(name)):
            continue
        stated = [
            need for need in present.needs(name) if name in env.packages and rules.is_gpu_name(need.name)
        ]
        for need in (*stated, *present.implied(name)):
            tried = rules_for(need.name).is_checked_by_trial(need.name)
            if not tried and (finding := _unmet(package, need, env)):
                yield finding


def _unmet(package: Package, need: Need, env: Environment) -> Finding | None:
    if need.name == package.name and need.optional:
        return env.fault(package.name, f"{package} cannot work here: {need.why}.")
    if need.name not in env.present.installed:
        # conda and system packages get their libraries from outside site-packages.
        if need.optional or env.present.installed[package.name].owner:
            return None
        return env.fault(package.name, f"{package} needs {need}, which is not installed.")
    if allows(need, other := env.present.package(need.name)):
        return None
    build = f" ({other.release.build})" if other.release.build else ""
    finding = env.fault(
        package.name, f"{package} needs {need.explained}, and {other}{build} is installed.", need.name
    )
    # Another version of a library than the pinned one usually works, and is often there on purpose.
    is_loose = rules.is_brought_along(need.name) and not need.why
    # A limit on a framework from an extra or a measured row may not matter here. The import will show.
    is_stated_aside = need.inferred and need.optional and rules.is_framework(need.name)
    return finding._replace(severity="warning") if is_loose or is_stated_aside else finding


def twins(env: Environment) -> Iterator[Finding]:
    """A GPU package whose CPU twin is installed too: each has lost files to the other."""
    present = env.present
    for package in env.packages.values():
        others = {
            name: each for name, each in present.installed.items() if name != package.name and each.local
        }
        for _, other in suspects([package], others) if package.facts and package.facts.uses_gpu else ():
            if are_twins(present.installed[package.name].record, others[other.name].record):
                yield env.fault(
                    package.name, f"{package} and {other} write the same files, and both are installed."
                )


def overwritten(env: Environment) -> Iterator[Finding]:
    installed = env.present.installed
    rivals = {name: " and ".join(names) for names in rival_editions(installed) for name in names}
    if plugin := next((name for name in rivals if rules_for(name).allows_one_edition(name)), None):
        loader = framework.title if (framework := framework_of(plugin)) else "a program"
        yield env.fault(plugin, f"{rivals[plugin]} are both installed, and {loader} can load only one.")
    for name in env.packages:
        if name not in rivals and rules_for(name).role(name) != "library":
            continue
        for lost in installed[name].altered_libraries[:1]:
            if name in rivals:
                yield env.fault(name, f"{rivals[name]} share files, and one overwrote the other's {lost}.")
            else:
                yield env.fault(name, f"{name} has lost {lost}: another package overwrote or removed it.")
