"""Plans and findings as text. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from archpin.jobs.check import Report
from archpin.jobs.install import Proof
from archpin.resolver import remarks
from archpin.resolver.model import Package, Plan
from archpin.stacks import rules
from archpin.validate.run import Result

_MOST_ROWS = 12


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def size(total: int) -> str:
    return f"{total / 1e9:.1f} GB" if total >= 1e9 else f"{total / 1e6:.1f} MB"


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def heading(machines: Sequence[object], python: object) -> list[str]:
    names = list(dict.fromkeys(map(str, machines)))
    if len(names) == 1:
        return [f"{names[0]}, {python}"]
    return [
        *names[:_MOST_ROWS],
        *[f"and {len(names) - _MOST_ROWS} more machines"] * (len(names) > _MOST_ROWS),
        str(python),
    ]


def plan(plan: Plan, *, verbose: bool) -> Iterator[str]:
    request = plan.request
    yield from heading(request.machines, request.python)
    asked = (
        {wanted.name for wanted in request.requirements} if len(request.requirements) <= _MOST_ROWS else set()
    )
    notable = asked | {each.release.name for each in plan.rejected}
    shown = [
        each
        for each in plan.packages
        if verbose
        or each.name in notable
        or (each.is_gpu and (each.name.endswith("-plugin") or not rules.is_brought_along(each.name)))
    ]
    yield ""
    yield from columns([_row(each, plan) for each in shown])
    rest = [each for each in plan.changes if each not in shown]
    sizes = [each.file.size for each in plan.changes if each.file]
    total = f"{size(sum(filter(None, sizes)))} in all" if sizes and all(sizes) else ""
    more = (
        (f"and {count(len(rest), 'more package')}" if shown else count(len(rest), "package")) if rest else ""
    )
    yield from ["  " + ", ".join(filter(None, [more, total]))] * bool(more or total)
    yield ""
    if plan.lowest_driver:
        yield f"Needs driver {plan.lowest_driver} or newer."
    if verbose:
        passed = [
            f"{each.release}: {each.reason}" + f" (built for {each.evidence})" * bool(each.evidence)
            for each in plan.rejected
        ]
    else:
        passed = remarks.summarize(plan.rejected)
        passed = passed[:5] + [f"and {len(passed) - 5} more (-v shows all)"] * (len(passed) > 5)
    yield from (
        [f"Passed over: {passed[0]}."]
        if len(passed) == 1
        else ["Passed over:", *(f"  {line}" for line in passed)] * bool(passed)
    )


def _row(package: Package, plan: Plan) -> list[str]:
    release, earlier = package.release, plan.request.installed.get(package.name)
    name = f"jax[{release.build}]" if release.name == "jax" and release.build else release.name
    remark = [package.verdict.reason] if package.verdict else ["CPU build"] * (release.build == "cpu")
    remark += ["installed"] if package.installed else [f"replaces {earlier.version}"] if earlier else []
    return [name, str(package.version), ", ".join(remark)]


def proof(proof: Proof) -> Iterator[str]:
    """What validation showed after an install."""
    for result in proof.results:
        if result.ok and result.check == "training":
            steps, _, rest = result.detail.partition(", ")
            yield f"{result.package} trained {steps} on {result.device}: {rest.removeprefix('and ')}."
    compiled = [result.device for result in proof.results if result.ok and result.package == "triton"]
    known = [result.device for result in proof.results if result.ok and result.package == "ptxas"]
    yield from [f"Triton compiled a kernel for {', '.join(compiled)}."] * bool(compiled)
    yield from [f"ptxas knows {', '.join(known)}."] * bool(known)
    yield from findings(proof)


def findings(proof: Proof) -> Iterator[str]:
    for at, finding in enumerate(proof.findings):
        yield f"{finding.severity}: {finding.message}"
        if not any(later.fix == finding.fix for later in proof.findings[at + 1 : at + 2]):
            yield f"  Fix: {finding.fix}"
    if proof.absent:
        files = "The installed files were checked for it, but the GPU itself was not exercised"
        yield f"{' and '.join(proof.absent)} {'is' if len(proof.absent) == 1 else 'are'} not in this machine. {files}."


def report(report: Report, *, verbose: bool) -> Iterator[str]:
    """What `check` found."""
    proof, faulty = report.proof, {finding.package for finding in report.proof.findings}
    shown = [
        each
        for name, each in report.scene.packages.items()
        if verbose or name in faulty or name.endswith("-plugin") or not rules.is_brought_along(name)
    ]
    rows = [
        [
            each.name,
            str(each.version),
            "see below"
            if each.name in faulty
            else ", ".join(["fine", *([each.verdict.reason] if each.verdict else [])]),
        ]
        for each in shown
    ]
    yield from [*columns(rows), ""] if rows else ["  No GPU package is installed.", ""]
    yield from (
        [*trials(proof.results), ""] if any(result.check != "start" for result in proof.results) else ()
    )
    yield from findings(proof)
    yield from ["No problems found."] * (not proof.findings)


def trials(results: Iterable[Result]) -> list[str]:
    """A table of what works on each device."""
    listed = [result for result in results if result.check != "start"]
    devices = list(
        dict.fromkeys(
            result.device for result in listed if result.device and not result.device.startswith("sm_")
        )
    ) or [""]
    rows: dict[str, dict[str, str]] = {}
    for result in listed:
        own = result.device in devices
        label = (
            result.check
            if result.package.lower() in result.check.lower() or not result.device
            else f"{result.package} {result.check}"
        )
        label += f" for {result.device}" * bool(result.device and not own)
        rows.setdefault(label, {})[result.device if own else devices[0]] = "ok" if result.ok else "FAILS"
    body = [[label, *(cells.get(device, "") for device in devices)] for label, cells in rows.items()]
    return columns([["", *devices], *body] if devices[0] else body)
