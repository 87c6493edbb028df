"""Each command: options in, results rendered, exit code out."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from archpin.cli import render
from archpin.cli.terminal import Terminal
from archpin.compat.hardware import seats, sm
from archpin.compat.toolkits import dotted, lowest_driver
from archpin.errors import FetchError, UsageError
from archpin.files import decode, write_all
from archpin.index.options import PipOptions
from archpin.jobs import check as checking
from archpin.jobs import install as installing
from archpin.jobs import resolve as resolving
from archpin.jobs import results
from archpin.jobs.options import Options
from archpin.jobs.session import Session
from archpin.resolver.model import Plan

if TYPE_CHECKING:
    from archpin.jobs.lock import Output


def _session(arguments: Namespace, terminal: Terminal) -> Session:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    pip = PipOptions(**{each.name: given[each.name] for each in fields(PipOptions) if each.name in given})
    options = Options(
        **{each.name: given[each.name] for each in fields(Options) if each.name in given}, pip=pip
    )
    interactive = (
        sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty() and not arguments.no_input
    )
    foreign = arguments.command not in ("install", "check", "restore")
    return Session(
        options, terminal.progress, foreign=foreign, ask=terminal.ask_for_gpu if interactive else None
    )


def _show_plan(plan: Plan, terminal: Terminal) -> None:
    terminal.show(() if terminal.quiet else render.plan(plan, verbose=terminal.verbose))
    for note in plan.notes:
        terminal.note(note)


def resolve(arguments: Namespace, terminal: Terminal) -> int:
    with _session(arguments, terminal) as session:
        plan = resolving.resolve(session)
    terminal.show(render.plan(plan, verbose=terminal.verbose) if terminal.quiet else ())
    _show_plan(plan, terminal)
    terminal.data(results.resolution(plan))
    return 0


def _change(session: Session, prepared: installing.Prepared, terminal: Terminal) -> None:
    _show_plan(prepared.plan, terminal)
    installing.carry_out(session, prepared, show=terminal.live)
    changed, removed = len(prepared.plan.changes), len(prepared.remove)
    lines = [
        f"Installed {render.count(changed, 'package')} with {session.options.installer or 'uv'}."
    ] * bool(changed)
    lines += [f"Removed {render.count(removed, 'package')} that nothing needs any more."] * bool(removed)
    terminal.show(lines or ["Everything is installed already."])


def install(arguments: Namespace, terminal: Terminal) -> int:
    with _session(arguments, terminal) as session:
        prepared = installing.prepare(session, dry_run=bool(arguments.dry_run))
        plan, proof = prepared.plan, installing.Proof()
        if arguments.dry_run:
            _show_plan(plan, terminal)
            terminal.show(
                [
                    f"Would install {render.count(len(plan.changes), 'package')}.",
                    *[f"Would remove {', '.join(prepared.remove)}."] * bool(prepared.remove),
                ]
            )
        else:
            _change(session, prepared, terminal)
            proof = installing.prove(session, prepared)
            installing.settle(session, proof)
            terminal.show(render.proof(proof))
            if (
                any(each.name in plan.request.installed for each in plan.changes)
                and "JPY_PARENT_PID" in os.environ
            ):
                terminal.note(
                    "Restart the notebook's kernel if it has already imported a package that was replaced."
                )
        terminal.data(results.installation(plan, prepared.remove, proof, []))
        if not proof.ok:
            undo = [f"To undo the installation: {installing.undo_command(session)}"] * bool(plan.changes)
            terminal.error([*(render.findings(proof) if terminal.json else ()), "Validation failed.", *undo])
    return int(not proof.ok)


def restore(arguments: Namespace, terminal: Terminal) -> int:
    with _session(arguments, terminal) as session:
        prepared = installing.prepare_restore(session)
        installing.carry_out(session, prepared, show=terminal.live)
    changed = [str(package) for package in prepared.plan.changes]
    terminal.show([f"Restored {render.count(len(changed), 'package')}, and removed {len(prepared.remove)}."])
    terminal.data({"restored": changed, "removed": prepared.remove})
    return 0


def check(arguments: Namespace, terminal: Terminal) -> int:
    static = bool(arguments.static)
    with _session(arguments, terminal) as session:
        report = checking.check(session, static=static)
        _show_report(report, terminal)
        if arguments.fix and (prepared := checking.prepare_fix(session, report)):
            terminal.show([""])
            _change(session, prepared, terminal)
            report = checking.check(session, static=static)
            installing.settle(session, report.proof)
            terminal.show([""])
            _show_report(report, terminal)
            if not report.proof.ok and (prepared.plan.changes or prepared.remove):
                terminal.error([f"To undo the repair: {installing.undo_command(session)}"])
    terminal.data(results.checkup(report.proof))
    return int(not report.proof.ok)


def _show_report(report: checking.Report, terminal: Terminal) -> None:
    terminal.show([*render.heading(report.machines, report.scene.interpreter.python), ""])
    terminal.show(render.report(report, verbose=terminal.verbose))


def _finish_files(outputs: Sequence[Output], arguments: Namespace, terminal: Terminal, *, write: bool) -> int:
    stale = [output for output in outputs if not output.current]
    for output in outputs if write else ():
        if output.plan:
            _show_plan(output.plan, terminal)
    if write:
        write_all({output.path: output.new for output in stale})
    verbs = ("Wrote {}." if write else "{} is out of date.", "{} is up to date.")
    report = terminal.show if write or arguments.check else terminal.error
    report(verbs[output.current].format(output.path) for output in outputs)
    files = [
        {
            "path": str(each.path),
            "changed": not each.current,
            **(vars(results.resolution(each.plan)) if each.plan else {}),
        }
        for each in outputs
    ]
    terminal.data({"ok": not (arguments.check and stale), "files": files})
    return int(bool(arguments.check and stale))


def lock(arguments: Namespace, terminal: Terminal) -> int:
    from archpin.jobs.lock import lock

    with _session(arguments, terminal) as session:
        outputs = lock(session, Path(arguments.output), split=bool(arguments.split))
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
        own = [(seat, found.facts.verdict(seat.gpu, seat.driver)) for seat in seats(session.machines or ())]
    terminal.show(tables.inspection(found, verbose=terminal.verbose))
    terminal.show(
        f"  On {seat.gpu} with {seat.driver}: {verdict.reason}." for seat, verdict in own if verdict
    )
    facts = found.facts
    terminal.data(
        {
            "name": found.name,
            "cuda": dotted(facts.cuda) if facts.cuda else None,
            "targets": list(map(str, facts.targets)),
            "unknown": facts.unsettled,
            "gpus": {
                sm(capability): verdict.status.name.lower() for capability, verdict in found.verdicts.items()
            },
            "libraries": {sample.library: sample.counts for sample in found.survey.samples if sample.counts},
            "bytes_read": found.bytes_read,
        }
    )
    return 0


def matrix(arguments: Namespace, terminal: Terminal) -> int:
    from archpin.cli import tables
    from archpin.jobs.inspect import matrix

    with _session(arguments, terminal) as session:
        machines = session.machines or ()
        own = {seat.gpu.capability for seat in seats(machines)}
        found = list(matrix(session, arguments.subjects, tables.columns_for(own)))
    terminal.show(
        [
            *(line for rows in found for line in tables.matrix(rows, own)),
            *tables.legend("; ".join(map(str, machines)) if own else ""),
        ]
    )
    builds = [
        {
            "name": row.release.name,
            "version": str(row.release.version),
            "cuda": dotted(row.cuda) if row.cuda else None,
            "lowest_driver": lowest_driver(row.needs) if row.needs else None,
            "gpus": {
                sm(capability): None if status is None else status.name.lower()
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
    terminal.show(
        [
            f"The catalog has {render.count(sum(each.wheels for each in built), 'wheel')}, of which {sum(each.read for each in built)} were read now."
        ]
    )
    terminal.data({"projects": [each._asdict() for each in built]})
    terminal.error(failures)
    return FetchError.exit_code if failures else 0
