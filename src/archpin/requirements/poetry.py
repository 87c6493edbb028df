"""Poetry's own notation for dependencies, as standard requirements. No I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from archpin.errors import UsageError

_CLAUSE = re.compile(r"(\^|~=|~|[<>=!]=?=?)?\s*(\d[\w.*+!-]*)")


def specifier(text: str) -> str:
    if "|" in text:
        raise UsageError(
            f"The Poetry constraint {text!r} has alternatives, which no standard requirement can state."
        )
    clauses = []
    for operator, version in _CLAUSE.findall(text):
        if operator in ("^", "~"):
            parts = [int(part) for part in re.findall(r"\d+", version.partition("+")[0])[:3]]
            significant = next((at for at, part in enumerate(parts) if part), len(parts) - 1)
            at = significant if operator == "^" else min(1, len(parts) - 1)
            clauses += [f">={version}", "<" + ".".join(map(str, [*parts[:at], parts[at] + 1]))]
        else:
            clauses.append(("==" if operator in ("", "=") else operator) + version)
    return ",".join(clauses)


def requirement(name: str, value: str | Mapping[str, Any]) -> str:
    entry = {"version": value} if isinstance(value, str) else value
    text = name + (f"[{','.join(entry['extras'])}]" if entry.get("extras") else "")
    if "git" in entry:
        reference = entry.get("rev") or entry.get("tag") or entry.get("branch")
        text += f" @ git+{entry['git']}" + (f"@{reference}" if reference else "")
    elif "url" in entry or "path" in entry:
        text += f" @ {entry.get('url') or './' + entry['path']}"
    else:
        text += specifier(entry.get("version", ""))
    markers = [f"({entry['markers']})"] if "markers" in entry else []
    if "platform" in entry:
        markers.append(f"sys_platform == '{entry['platform']}'")
    for operator, version in _CLAUSE.findall(specifier(entry.get("python", ""))):
        markers.append(
            f"{'python_full_version' if version.count('.') > 1 else 'python_version'} {operator} '{version}'"
        )
    return f"{text} ; {' and '.join(markers)}" if markers else text
