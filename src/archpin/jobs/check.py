"""`archpin check`: audit an environment, exercise it, and plan its repair."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from archpin.audit import examine
from archpin.audit.environment import Environment
from archpin.audit.trials import seemingly_requested
from archpin.environment.transaction import wait_for_changes
from archpin.errors import DriverError
from archpin.events import Event
from archpin.jobs import change, cures, install, undo, validation
from archpin.jobs.change import Observer, Outcome, Prepared
from archpin.jobs.reading import complete, leeway_for
from archpin.jobs.session import Session
from archpin.jobs.staging import check_writable
from archpin.jobs.targets import Targets
from archpin.jobs.validation import Validation
from archpin.model.findings import Finding
from archpin.model.hardware import Machine
from archpin.planning.model import Request
from archpin.plugins import rules
from archpin.plugins.packages import rules_for
from archpin.requirements.model import Inputs, Wanted
from archpin.target.installed import installed_in
from archpin.target.machines import NO_GPU

_NO_CURE = (
    "no other build on the indexes cures this. Build the package for this GPU and framework, or uninstall it"
)


class Report(NamedTuple):
    machines: tuple[Machine, ...]
    env: Environment
    validation: Validation


def check(session: Session, *, static: bool) -> Report:
    targets = session.targets
    wait_for_changes(targets.interpreter, session.note)
    findings = list(_driver(targets))
    machines = (targets.machines or (NO_GPU,)) if findings else targets.require_machines()
    request = Request(
        (),
        machines,
        targets.python,
        installed=installed_in(targets.interpreter),
        leeway=leeway_for(session.options),
    )
    session.progress(Event("detail", "Reading the installed libraries"))
    env = examine.environment_of(targets.interpreter, request, session.connect(), session.flags)
    found, results = examine.from_files(env, thorough=not static)
    findings += [*_interrupted(env), *found]
    if static:
        return Report(machines, env, Validation(results, findings))
    session.progress(Event("detail", "Training, and trying the packages"))
    present = env.present
    packages = {name: env.packages.get(name) or present.package(name) for name in present.installed}
    ran = validation.run(session, env, packages, seemingly_requested(present), full=True)
    # Where the files have shown the cause already, a crash adds nothing to fix.
    errors = [each for each in found if each.severity == "error"]
    fixes, explained = (
        {each.fix for each in errors},
        {name for each in errors for name in (each.package, *each.repair)},
    )

    def is_news(finding: Finding) -> bool:
        below = ran.trials.closure(finding.package) if ran.trials else set()
        return not below & explained if finding.repair else finding.fix not in fixes

    findings += filter(is_news, ran.findings)
    return Report(machines, env, replace(ran, results=ran.results + results, findings=findings))


def _driver(targets: Targets) -> Iterator[Finding]:
    detection = targets.detection
    if isinstance(detection, DriverError):
        # On a login node the driver's libraries often lie about unused, and a named GPU is elsewhere.
        if not targets.machines or detection.half_upgraded:
            yield Finding("error", "driver", detection.message, detection.hints[0])
    elif detection.hidden and not detection.machine.gpus and targets.machines != (NO_GPU,):
        variable = detection.hidden_by
        message = f"{variable} hides every GPU, so programs here compute on the CPU."
        yield Finding("error", "driver", message, f"unset {variable}")
    else:
        yield from detection.faults


def _interrupted(env: Environment) -> Iterator[Finding]:
    if undo.is_interrupted(env.interpreter):
        message = "A change to this environment was interrupted, and left it half done."
        yield Finding("error", "archpin", message, undo.command(env.interpreter))


class Repair(NamedTuple):
    #: The environment as it was found, or after the change if there was one.
    report: Report
    outcome: Outcome | None


def repair(
    session: Session, observer: Observer, checked: Callable[[Report], None], *, static: bool
) -> Repair:
    """`checked` is given the report from before the change."""
    transaction = None if session.dry_run else undo.begin(session)
    report = check(session, static=static)
    errors = [finding for finding in report.validation.findings if finding.severity == "error"]
    names = {name for finding in errors for name in finding.repair}
    checked(_with_fix(report, "") if names else report)
    if not names:
        return Repair(report, None)
    if transaction:
        check_writable(session)
    prepared = _prepare_fix(session, report, names)
    if prepared.plan.is_empty and (
        cure := cures.find(session, prepared.plan.request, prepared.sources, report.validation)
    ):
        prepared = prepared.with_cure(cure)
    if prepared.plan.is_empty:
        return Repair(_with_fix(report, _NO_CURE), change.preview(session, prepared, Observer()))
    if transaction is None:
        return Repair(report, change.preview(session, prepared, observer))

    def check_again(_: Prepared) -> Validation:
        nonlocal report
        report = _with_fix(check(session, static=static), _NO_CURE)
        return report.validation

    outcome = change.make(session, transaction, prepared, observer, check_again, known=errors)
    return Repair(report, outcome)


def _with_fix(report: Report, fix: str) -> Report:
    """The report with `fix` in place of `check --fix`, which must not recommend itself."""
    findings = [each._replace(fix=fix) if each.repair else each for each in report.validation.findings]
    return report._replace(validation=replace(report.validation, findings=findings))


def _prepare_fix(session: Session, report: Report, names: set[str]) -> Prepared:
    """The smallest change that cures the findings about `names`."""
    installed = report.env.present.installed
    roots = {root for name in names for root in _mended_through(name, report.env)}
    inputs = complete(session, Inputs())
    inputs.requirements += map(Wanted, sorted(roots, key=lambda name: (not rules.is_framework(name), name)))
    incomplete = [name for name in names & installed.keys() if installed[name].altered_libraries]
    # A GPU package from a wheel file is what a repair is for, and the undo keeps its files.
    from_wheels = [name for name in report.env.packages if installed[name].origin == "archive"]
    return install.prepare_inputs(session, inputs, incomplete, from_wheels)


def _mended_through(name: str, env: Environment) -> set[str]:
    """A library is planned anew through what needs it, and a part of a framework through that."""
    if (whole := rules_for(name).planned_through(name)) != name and whole in env.packages:
        return {whole}
    if not rules.is_brought_along(name):
        return {name}
    users = (each for each in env.packages if rules.stands_alone(each))
    needing = [user for user in users if name in env.present.brought_by([user])]
    return {root for user in needing for root in _mended_through(user, env)} or {name}
