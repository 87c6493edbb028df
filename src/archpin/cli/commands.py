"""Each command: options in, results rendered, exit code out."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from archpin.cli import render
from archpin.cli.terminal import Terminal
from archpin.errors import FetchError, UsageError
from archpin.files import decode, write_all
from archpin.jobs import results
from archpin.jobs.options import Options
from archpin.jobs.session import Session
from archpin.model.hardware import devices
from archpin.model.numbers import dotted
from archpin.planning.model import Plan
from archpin.settings.options import PipOptions

if TYPE_CHECKING:
    from archpin.jobs.lock import Output


def _session(arguments: Namespace, terminal: Terminal) -> Session:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    if arguments.command not in ("lock", "pin") and "platform" in given:
        given["platform"] = given["platform"][-1:]  # As with any option that has one value.
    pip = PipOptions(**{each.name: given[each.name] for each in fields(PipOptions) if each.name in given})
    options = Options(
        **{each.name: given[each.name] for each in fields(Options) if each.name in given}, pip=pip
    )
    interactive = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
    ask = terminal.ask_for_gpu if interactive and not arguments.no_input else None
    return Session(
        options, terminal.progress, foreign=arguments.command not in ("install", "check", "restore"), ask=ask
    )


def _show_plan(plan: Plan, terminal: Terminal, *, is_result: bool = False) -> None:
    if is_result or not terminal.quiet:
        terminal.show(render.plan(plan, verbose=terminal.verbose))
    for note in plan.notes:
        terminal.note(note)


def resolve(arguments: Namespace, terminal: Terminal) -> int:
    from archpin.jobs.resolve import resolve

    with _session(arguments, terminal) as session:
        plan = resolve(session)
    _show_plan(plan, terminal, is_result=True)
    terminal.data(results.resolution(plan))
    return 0


def install(arguments: Namespace, terminal: Terminal) -> int:
    from archpin.cli.changes import Display
    from archpin.jobs.install import install

    with _session(arguments, terminal) as session:
        display = Display(session, terminal)
        outcome = install(session, display)
    terminal.show(render.validation(outcome.validation))
    terminal.data(results.installation(outcome, session.targets.interpreter.prefix))
    if not outcome.validation.ok:
        terminal.error(
            [*(render.findings(outcome.validation) if terminal.json else ()), "Validation failed."]
        )
    display.ended(outcome)
    return 0 if outcome.validation.ok else 1


def restore(arguments: Namespace, terminal: Terminal) -> int:
    from archpin.jobs.restore import discard, restore

    with _session(arguments, terminal) as session:
        prefix = session.targets.interpreter.prefix
        result = discard(session) if arguments.discard else restore(session)
    if isinstance(result, int):
        terminal.show(
            [f"Freed {render.size(result)}. The earlier changes to {prefix} can no longer be undone."]
        )
        terminal.data({"environment": str(prefix), "freed_bytes": result})
    else:
        terminal.show(render.restoration(result))
        terminal.data(result)
    return 0


def check(arguments: Namespace, terminal: Terminal) -> int:
    from archpin.cli.changes import Display
    from archpin.jobs.check import Report, check, repair

    def show(report: Report) -> None:
        terminal.show(render.report(report, verbose=terminal.verbose))

    if (arguments.dry_run or arguments.keep_failed) and not arguments.fix:
        raise UsageError("--dry-run and --keep-failed are options of `check --fix`.")
    with _session(arguments, terminal) as session:
        display, static = Display(session, terminal, ["", "Repairing, for:"]), bool(arguments.static)
        if arguments.fix:
            report, outcome = repair(session, display, show, static=static)
        else:
            report, outcome = check(session, static=static), None
            show(report)
    if outcome and outcome.plan.is_empty:
        terminal.show(
            ["", "There is nothing that a repair could change.", *render.findings(report.validation)]
        )
    elif outcome and not session.dry_run:
        terminal.show(["", "After the repair:"])
        show(report)
        display.ended(outcome)
    terminal.data(results.checkup(report.validation, session.targets.interpreter.prefix, outcome))
    return 0 if report.validation.ok else 1


def _finish_files(outputs: Sequence[Output], arguments: Namespace, terminal: Terminal, *, write: bool) -> int:
    stale = [output for output in outputs if not output.current]
    for output in outputs if write else ():
        for plan in output.plans:
            terminal.show(
                [f"For {plan.request.python.platform}:"] if output.plans[1:] and not terminal.quiet else ()
            )
            _show_plan(plan, terminal)
    if write:
        write_all({output.path: output.new for output in stale})
    verbs = ("Wrote {}." if write else "{} is out of date.", "{} is up to date.")
    report = terminal.show if write or arguments.check else terminal.error
    report(verbs[output.current].format(output.path) for output in outputs)
    files = [
        {
            "path": str(each.path),
            "changed": not each.current,
            **(vars(results.resolution(each.plans[0])) if each.plans else {}),
            "systems": {
                plan.request.python.platform: results.resolution(plan)
                for plan in each.plans
                if each.plans[1:]
            },
        }
        for each in outputs
    ]
    terminal.data({"ok": not (arguments.check and stale), "files": files})
    return int(bool(arguments.check and stale))


def lock(arguments: Namespace, terminal: Terminal) -> int:
    from archpin.jobs.lock import lock

    with _session(arguments, terminal) as session:
        outputs = lock(
            session, Path(arguments.output), split=bool(arguments.split), validate=bool(arguments.validate)
        )
    return _finish_files(outputs, arguments, terminal, write=not arguments.check)


def pin(arguments: Namespace, terminal: Terminal) -> int:
    import difflib

    from archpin.jobs.pin import pin

    if not arguments.files and not arguments.constraints_output:
        raise UsageError("No file was given.", ["Name a requirements.txt or a pyproject.toml."])
    with ExitStack() as stack:
        sessions = [stack.enter_context(_session(arguments, terminal)) for _ in arguments.files or [None]]
        outputs = pin(
            sessions,
            list(map(Path, arguments.files)),
            arguments.constraints_output and Path(arguments.constraints_output),
        )
    for output in outputs if arguments.diff else ():
        old, new = (decode(data or b"", "").text.splitlines() for data in (output.old, output.new))
        terminal.show(difflib.unified_diff(old, new, str(output.path), str(output.path), lineterm=""))
    return _finish_files(outputs, arguments, terminal, write=not (arguments.check or arguments.diff))


def inspect(arguments: Namespace, terminal: Terminal) -> int:
    from archpin.cli import tables
    from archpin.jobs.inspect import inspect

    with _session(arguments, terminal) as session:
        found = inspect(session, arguments.subject)
    terminal.show(tables.inspection(found, verbose=terminal.verbose))
    facts = found.facts
    terminal.data(
        {
            "name": found.name,
            found.vendor.runtime: dotted(facts.runtime) if facts.runtime else None,
            "targets": list(map(str, facts.targets)),
            "unknown": facts.unsettled,
            "gpus": {
                found.vendor.architecture(capability): verdict.status.name.lower()
                for capability, verdict in found.verdicts.items()
            },
            "libraries": {sample.library: sample.counts for sample in facts.survey.samples if sample.counts},
            "bytes_read": found.bytes_read,
            "vendor": found.vendor.name,
            "other_vendors": {
                vendor.name: list(map(str, other.targets)) for vendor, other in found.others.items()
            },
        }
    )
    return 0


def matrix(arguments: Namespace, terminal: Terminal) -> int:
    from archpin.cli import tables
    from archpin.jobs.inspect import matrix, target_vendor

    with _session(arguments, terminal) as session:
        machines, vendor = session.targets.machines, target_vendor(session)
        own = {device.gpu.capability for device in devices(machines)}
        found = list(matrix(session, arguments.subjects, tables.columns_for(own, vendor)))
    terminal.show(
        [
            *(line for rows in found for line in tables.matrix(rows, own, vendor, verbose=terminal.verbose)),
            *tables.legend(vendor, "; ".join(map(str, machines)) if own else ""),
        ]
    )
    builds = [
        {
            "name": row.release.name,
            "version": str(row.release.version),
            vendor.runtime: dotted(row.runtime) if row.runtime else None,
            "lowest_driver": vendor.lowest_driver(row.needs) if row.needs else None,
            "gpus": {
                vendor.architecture(capability): None if status is None else status.name.lower()
                for capability, status in row.cells.items()
            },
        }
        for rows in found
        for row in rows
    ]
    terminal.data({"builds": builds})
    return 0


def catalog(arguments: Namespace, terminal: Terminal) -> int:
    from archpin.jobs.catalog import build
    from archpin.wheels.catalog import SHIPPED

    with _session(arguments, terminal) as session:
        sources = session.connect()
        built = build(
            sources.finder,
            sources.client,
            Path(arguments.output or SHIPPED),
            arguments.projects,
            arguments.platforms,
        )
    failures = [failure for each in built for failure in each.failures]
    wheels, read = sum(each.wheels for each in built), sum(each.read for each in built)
    terminal.show([f"The catalog has {render.count(wheels, 'wheel')}, of which {read} were read now."])
    terminal.data({"projects": [each._asdict() for each in built]})
    terminal.error(failures)
    return FetchError.exit_code if failures else 0
