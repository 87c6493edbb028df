"""Plans and findings as text. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from archpin import registry
from archpin.planning import compiling, rejections
from archpin.planning.model import Package, Plan
from archpin.plugins import rules
from archpin.plugins.packages import rules_for

if TYPE_CHECKING:
    from archpin.jobs.check import Report
    from archpin.jobs.results import Restoration
    from archpin.jobs.validation import Validation
    from archpin.validate.run import Result

_MOST_ROWS = 12
_MOST_REASONS = 5


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def size(total: int) -> str:
    if total < 1e5:
        return f"{total / 1e3:.1f} kB"
    return f"{total / 1e9:.1f} GB" if total >= 1e9 else f"{total / 1e6:.1f} MB"


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def heading(machines: Sequence[object], python: object) -> list[str]:
    names = list(dict.fromkeys(map(str, machines)))
    if len(names) > _MOST_ROWS:
        names[_MOST_ROWS:] = [f"and {len(names) - _MOST_ROWS} more machines"]
    return [f"{names[0]}, {python}", ""] if len(names) == 1 else [*names, str(python), ""]


def plan(plan: Plan, *, verbose: bool) -> Iterator[str]:
    request = plan.request
    yield from heading(request.machines, request.python)
    notable = {*plan.recipes, *(each.release.name for each in plan.rejected)}
    if len(request.requirements) <= _MOST_ROWS:
        notable |= {wanted.name for wanted in request.requirements}
    shown = [
        each
        for each in plan.packages
        if verbose or each.name in notable or (each.is_gpu and rules.stands_alone(each.name))
    ]
    yield from columns([_row(each, plan) for each in shown])
    if totals := list(_totals(plan, shown)):
        yield "  " + ", ".join(totals)
    yield ""
    if plan.lowest_driver:
        yield f"Needs driver {plan.lowest_driver} or newer."
    passed = _passed_over(plan, verbose=verbose)
    if len(passed) == 1:
        yield f"Passed over: {passed[0]}."
    elif passed:
        yield from ["Passed over:", *(f"  {line}" for line in passed)]


def _row(package: Package, plan: Plan) -> list[str]:
    said = []
    if package.name in plan.recipes:
        said.append(compiling.summary(package, plan))
    elif package.verdict or package.release.build == "cpu":
        said.append(package.verdict.reason if package.verdict else "CPU build")
    if package.installed:
        said.append("installed")
    elif earlier := plan.request.installed.get(package.name):
        said.append(f"replaces {earlier.version}")
    return [package.release.title, str(package.version), ", ".join(said)]


def _totals(plan: Plan, shown: list[Package]) -> Iterator[str]:
    if rest := len(set(plan.changes) - set(shown)):
        yield f"and {count(rest, 'more package')}" if shown else count(rest, "package")
    sizes = [each.file.size or 0 for each in plan.changes if each.file]
    if sizes and all(sizes):
        yield f"{size(sum(sizes))} in all"


def _passed_over(plan: Plan, *, verbose: bool) -> list[str]:
    if verbose:
        return [
            f"{each.release}: {each.reason}" + (f" (built for {each.evidence})" if each.evidence else "")
            for each in plan.rejected
        ]
    lines = rejections.summarize(plan.rejected)
    if len(lines) > _MOST_REASONS:
        lines[_MOST_REASONS:] = [f"and {len(lines) - _MOST_REASONS} more (-v shows all)"]
    return lines


def losses(plan: Plan) -> Iterator[str]:
    """Every downgrade and removal, by name."""
    installed = plan.request.installed
    if older := [f"{each.name} {installed[each.name].version} to {each.version}" for each in plan.downgrades]:
        yield f"Downgrades: {', '.join(older)}."
    if plan.remove:
        yield f"Removes, as nothing needs them any more: {', '.join(plan.remove)}."


def restoration(result: Restoration) -> Iterator[str]:
    restored = count(len(result.restored), "package")
    yield f"Restored {restored}, and removed {len(result.removed)}, in {result.environment}."
    if result.restored:
        yield f"  Restored: {', '.join(result.restored)}"
    if result.removed:
        yield f"  Removed: {', '.join(result.removed)}"
    yield from undo_space(result.undo_bytes)


def undo_space(held: int) -> Iterator[str]:
    if held:
        yield f"The undo holds {size(held)}. `archpin restore --discard` frees it."


def validation(validation: Validation) -> Iterator[str]:
    """What validation showed after an install."""
    passed = [result for result in validation.results if result.ok]
    for result in passed:
        if result.check == "training":
            yield f"{result.package} trained 3 steps on {result.device}: {result.detail}."
    for package, sentence in (
        each for plugin in registry.plugins() for each in plugin.trial_sentences.items()
    ):
        if targets := [result.device for result in passed if result.package == package]:
            yield sentence.format(", ".join(targets))
    failed = {result.package for result in validation.results if not result.ok}
    for verb, words in (("import", "Imported"), ("run", "Computed with")):
        names = [each.package for each in passed if each.tried and each.check == f"{verb} {each.package}"]
        if names := [name for name in names if name not in failed]:
            more = f" and {len(names) - _MOST_ROWS} more" if names[_MOST_ROWS:] else ""
            yield f"{words} {', '.join(names[:_MOST_ROWS])}{more}."
    yield from findings(validation)


def findings(validation: Validation) -> Iterator[str]:
    fixes = [finding.fix for finding in validation.findings]
    for finding, next_fix in zip(validation.findings, [*fixes[1:], None], strict=False):
        yield f"{finding.severity}: {finding.message}"
        if finding.fix and finding.fix != next_fix:
            yield f"  Fix: {finding.fix}"
    if validation.untried:
        names = ", ".join(validation.untried)
        yield f"Not tried, since they import only with a GPU, a display or settings: {names}."
    if validation.absent:
        yield f"Not in this machine: {', '.join(validation.absent_gpus)}."
        yield "The installed files were checked, but the GPU itself was not exercised."


def report(report: Report, *, verbose: bool) -> Iterator[str]:
    """What `check` found."""
    yield from heading(report.machines, report.env.interpreter.python)
    faulty = {finding.package for finding in report.validation.findings}

    passed = {each.package for each in report.validation.results if each.ok} - set(report.validation.untried)

    def state(package: Package) -> str:
        if package.name in faulty:
            return "see below"
        said = "fine" if rules_for(package.name).planned_through(package.name) in passed else "not tried"
        return f"{said}, {package.verdict.reason}" if package.verdict else said

    rows = [
        [name, str(each.version), state(each)]
        for name, each in report.env.packages.items()
        if verbose or name in faulty or rules.stands_alone(name)
    ]
    yield from [*(columns(rows) or ["  No GPU package is installed."]), ""]
    if table := _trials(report.validation.results):
        yield from [*table, ""]
    yield from findings(report.validation)
    if not report.validation.findings:
        yield "No problems found."


def _trials(results: Iterable[Result]) -> list[str]:
    """A table of what works on each device. What needs no device goes in the first column."""
    listed = [result for result in results if result.check != "start"]
    imported = [each for each in listed if each.ok and each.tried and each.check.startswith("import ")]
    if len(imported) > _MOST_ROWS:
        summary = imported[0]._replace(check=f"import {len(imported)} packages")
        listed = [*(each for each in listed if each not in imported), summary]
    trained = (result.device for result in listed if result.check == "training")
    devices = list(dict.fromkeys(trained)) or [""]
    rows: dict[str, dict[str, str]] = {}
    for result in listed:
        device = result.device if result.device in devices else devices[0]
        label = f"{result.package} {result.check}" if result.device else result.check
        if result.device not in ("", device):
            label += f" for {result.device}"
        rows.setdefault(label, {})[device] = (
            "FAILS" if not result.ok else "ok" if result.tried else "not tried"
        )
    body = [[label, *(cells.get(device, "") for device in devices)] for label, cells in rows.items()]
    return columns([["", *devices], *body] if devices[0] else body)
