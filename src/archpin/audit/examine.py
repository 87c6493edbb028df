"""Examine an environment: from its files, and by training in it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from archpin import registry
from archpin.audit import libraries, packages
from archpin.audit.environment import Environment
from archpin.model.findings import Finding
from archpin.model.hardware import Machine
from archpin.planning.attempts import context_for
from archpin.planning.installed import InstalledPackages
from archpin.planning.model import Request
from archpin.planning.sources import Sources
from archpin.plugins import rules
from archpin.plugins.packages import rules_for
from archpin.tables import rows_for
from archpin.target.interpreter import Interpreter
from archpin.validate.diagnosis import diagnose
from archpin.validate.run import Result

_DOING = {"start": "to start", "import": "to import", "load": "to load its libraries", "run": "to compute"}


def environment_of(
    interpreter: Interpreter,
    request: Request,
    sources: Sources,
    flags: str,
    only: Collection[str] | None = None,
) -> Environment:
    """Judge the packages in `request.installed`, or `only` some of them."""
    context = context_for(request)
    present = InstalledPackages(
        request.installed, interpreter.python, sources, context, every_library=only is None
    )
    typed = {wanted.name for wanted in request.requirements}
    judged, hidden = {}, _serving_hidden_copies(present)
    for name in sorted(
        (request.installed.keys() if only is None else request.installed.keys() & only) - hidden
    ):
        if name not in typed and present.is_incidental(name):
            continue
        package = present.package(name)
        verdict = rules.judge(package.release, package.facts, context)
        verdict = None if rules_for(name).build_is_extra(name) else verdict
        if verdict or rules.is_gpu_name(name):
            judged[name] = replace(package, verdict=verdict)
    return Environment(interpreter, present, judged, context, os.environ, sources.client.cache, flags)


def _serving_hidden_copies(present: InstalledPackages) -> set[str]:
    """Libraries outside the environment that nothing needs: the package that they came with is hidden."""
    installed = present.installed
    outside = {name for name, each in installed.items() if not each.local and not rules.stands_alone(name)}
    return outside - present.brought_by(filter(rules.stands_alone, installed)) if outside else outside


def from_files(env: Environment, *, thorough: bool) -> tuple[list[Finding], list[Result]]:
    general = (
        *packages.hidden(env),
        *packages.device_code(env),
        *packages.overwritten(env),
        *packages.twins(env),
        *packages.requirements(env),
        *libraries.unreachable(env),
    )
    plugins = (*registry.frameworks(), env.context.vendor)
    return _sorted_out(
        [*general, *(each for plugin in plugins for each in plugin.audit(env, thorough=thorough))]
    )


def without_gpu(env: Environment) -> tuple[list[Finding], list[Result]]:
    """What can be checked for GPUs that are elsewhere."""
    plugins = (*registry.frameworks(), env.context.vendor)
    tools, results = _sorted_out([each for plugin in plugins for each in plugin.try_without_gpu(env)])
    errors = [each for each in packages.device_code(env) if each.severity == "error"]
    # Only warnings: this machine's PATH says nothing of the machines that have the GPU.
    return [*errors, *(each._replace(severity="warning") for each in tools)], results


def _sorted_out(found: list[Finding | Result]) -> tuple[list[Finding], list[Result]]:
    findings = dict.fromkeys(each for each in found if isinstance(each, Finding))
    return list(findings), [each for each in found if isinstance(each, Result)]


def by_training(env: Environment, here: Machine, *, full: bool) -> Iterator[Result]:
    """Train on those of this machine's GPUs that are targets, or else on the CPU."""
    capabilities = sorted({device.gpu.capability for device in env.devices if here.has(device.gpu)})
    for framework in (each for each in registry.frameworks() if each.name in env.packages):
        yield from framework.train(env, [] if framework.wants_cpu(env.context) else capabilities, full=full)


def finding_for(result: Result, env: Environment, here: Machine) -> Finding:
    """The diagnosis of a check that failed."""
    diagnosis = diagnose(result.detail)
    for plugin in (env.context.vendor, *registry.frameworks()):
        diagnosis = plugin.explain_failure(
            result, diagnosis, replace(env, driver_version=here.driver.version)
        )
    verb = result.check.partition(" ")[0] if result.check.endswith(f" {result.package}") else result.check
    name, doing = result.package, _DOING.get(verb, f"at {result.check}")
    where = f" on {result.device}" if result.device else ""
    cause = f": {diagnosis.cause}" if diagnosis.cause else ""
    message = f"{name} failed {doing}{where}{cause}. The error was: {diagnosis.evidence}"
    if diagnosis.fix:
        finding = Finding("error", name, message, diagnosis.fix, busy=diagnosis.code == "busy")
    else:
        finding = env.fault(name, message)
    survives = verb == "load" and rows_for("survives", name, env.present.installed[name].version)
    if survives:
        return Finding(
            "warning",
            name,
            f"{name} works without its compiled code, which does not load: {diagnosis.evidence}",
            "",
        )
    essential = verb in (*_DOING, "training") and diagnosis.code != "no-gpu-access"
    return finding if essential or diagnosis.always_error else finding._replace(severity="warning")
