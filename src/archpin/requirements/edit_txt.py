"""Pin a requirements file, and undo that, leaving every other byte. No I/O.

Each change carries its own record, so that undoing needs nothing else:

    trainer==2.7.1  # archpin:1c9e was trainer>=2
    kernels-cu12==9.10.2.21  # archpin:77b0 added
    # archpin:off --extra-index-url ...

The four digits check what archpin wrote. A line that the user has edited since is theirs, and is kept.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from archpin.requirements.lines import Line, parse_line, split_lines
from archpin.requirements.model import parse_wanted
from archpin.requirements.pins import Pin, PinSet, marked, unless
from archpin.target.python import Python

_OFF = "# archpin:off "
_HEADER = re.compile(r"# archpin: \{.*\}\s*")
_RECORD = re.compile(r" {1,2}# archpin:([0-9a-f]{4}) (?:added|was ([^\r\n]*?))[ \t]*\Z")
#: The name, extras and version of a requirement, up to its marker, options or comment.
_HEAD = re.compile(r"(\s*)(.*?[^\s\\])(?=[\s\\]*(?:;|\Z)|[\s\\]+(?:--[a-z]|#))", re.DOTALL)
_HASHES = re.compile(r"(?:[\s\\]+--hash[= ]\S+)+")
_STALE_OPTION = re.compile(r"\s+(?:-[fi]\s*|--(?:find|index|extra)[\w-]*[\s=]+)\S+")
_NAME = re.compile(r"[\w.-]+")


def _check(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='surrogateescape')) & 0xFFFF:04x}"


def _split(raw: str) -> tuple[str, str, str]:
    match = _HEAD.match(raw)
    return (match[1], match[2], raw[match.end() :]) if match else ("", "", raw)


def unpin(text: str) -> str:
    """The file as its user wrote it."""
    return "".join(map(_unpinned, split_lines(text)))


def _unpinned(line: Line) -> str:
    if line.raw.startswith(_OFF):
        return line.raw.removeprefix(_OFF) + line.end
    if _HEADER.fullmatch(line.raw):
        return ""
    if not (record := _RECORD.search(line.raw)):
        return line.raw + line.end
    raw = line.raw[: record.start()]
    if record[2] is None:
        return "" if record[1] == _check(" ".join(raw.split())) else raw + line.end
    indent, head, rest = _split(raw)
    return (indent + record[2] + rest if record[1] == _check(head) else raw) + line.end


def flattened(text: str) -> str:
    """The file as pip reads it, with the pins as if the user had typed them."""
    lines = (
        line for line in split_lines(text) if not (line.raw.startswith(_OFF) or _HEADER.fullmatch(line.raw))
    )
    return "".join(_RECORD.sub("", line.raw) + line.end for line in lines)


def recorded(original: str, edited: str) -> str:
    """`edited`, with the records that lead back to `original`."""
    import difflib

    before, after, newline = list(split_lines(original)), list(split_lines(edited)), newline_in(original)
    matcher = difflib.SequenceMatcher(
        None, [each.raw for each in before], [each.raw for each in after], False
    )
    lines = []
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        lines += [each.raw if kind == "equal" else _switched_off(each.raw) for each in before[start:end]]
        lines += [_added(each.raw) for each in after[new_start:new_end] if kind != "equal" and each.content]
    return "".join(line + newline for line in lines)


def with_added(text: str, change: Callable[[str], str]) -> str:
    """`text` with `change` made to each line that archpin added."""

    def changed(line: Line) -> str:
        record = _RECORD.search(line.raw)
        return _added(change(line.raw[: record.start()])) if record and record[2] is None else line.raw

    return "".join(changed(line) + line.end for line in split_lines(text))


def pinned_lines(text: str) -> Iterator[str]:
    """The requirements that archpin wrote."""
    return (parse_line(line, "").requirement for line in split_lines(text) if _RECORD.search(line.raw))


class Editor:
    """Pins a file together with those that it includes."""

    def __init__(self, pins: PinSet, target: Python, others: Sequence[Python], *, hashed: bool) -> None:
        """`others` are the other platforms that the files name."""
        self._pins, self._target, self._others, self._hashed = pins, target, others, hashed
        self._covered: set[str] = set()
        self._listed: set[str] = set()

    def edit(self, text: str, base: Path, *, own: bool, constraints: bool) -> str:
        """Of a file that is not the user's `own` choice, only lines that contradict the pins change."""
        lines = list(split_lines(text))
        newline = newline_in(text)
        return "".join(
            self._edited(line, base, newline, own or self._hashed, constraints) + line.end for line in lines
        )

    def contradicts(self, text: str, base: Path) -> bool:
        return (
            Editor(self._pins, self._target, self._others, hashed=False).edit(
                unswitched := _without_links(text), base, own=False, constraints=True
            )
            != unswitched
        )

    def _edited(self, line: Line, base: Path, newline: str, always: bool, constraints: bool) -> str:
        requirement, options = parse_line(line, "")
        stale = any(
            name in ("index-url", "extra-index-url", "find-links") and self._pins.is_stale(url)
            for name, url in options
        )
        if stale and requirement:  # pip ignores the option there, and uv refuses it.
            bare = _STALE_OPTION.sub("", line.content)
            edited = self._edited(Line(line.number, bare, line.end, bare), base, newline, always, constraints)
            lines = [each.content for each in split_lines(edited) if each.content]
            return newline.join([_switched_off(line.raw), *map(_added, lines)])
        if stale:
            return _switched_off(line.raw)
        name = _NAME.match(requirement)
        if not name or (
            not self._hashed
            and "://" not in requirement
            and canonicalize_name(name[0]) not in self._pins.for_lines
        ):
            return line.raw
        wanted = parse_wanted(requirement, base=base)
        if not self._target.applies(wanted.marker):
            return line.raw
        if not constraints:
            self._listed.add(wanted.name)
        if wanted.name not in self._pins.for_lines or not (always or self._pins.contradict(wanted)):
            return line.raw
        pin, guard = self._pins.for_lines[wanted.name], self._pins.guard
        indent, head, rest = _split(line.raw)
        own, hashes = str(wanted.marker or ""), "".join(_HASHES.findall(line.content))
        shared = guard and any(other.applies(wanted.marker) for other in self._others)
        elsewhere = [_added(marked(" ".join(head.split()), [own, unless(guard)]) + hashes)] if shared else []
        if pin is None:
            return newline.join([_switched_off(line.raw), *elsewhere])
        if not constraints:
            self._covered.add(pin.name)
        spelling = name[0] if canonicalize_name(name[0]) == pin.name else ""
        pinned = pin.spelled(spelling, () if constraints else self._pins.extras_for(wanted, pin))
        if self._hashed and f"sha256:{pin.sha256}" not in rest:
            rest = _HASHES.sub(lambda _: _hash_option(pin, newline), rest, count=1)
        if pinned == "".join(head.split()) or pinned == head:
            return indent + head + rest
        if shared:
            here = marked(pinned, [own, *guard]) + (_hash_option(pin, newline) if self._hashed else "")
            return newline.join([_switched_off(line.raw), _added(here), *elsewhere])
        if pin.url and rest.startswith(";"):
            rest = f" {rest}"  # Otherwise the marker would be part of the URL.
        was = re.sub(r"\\?\r?\n", " ", head)
        return f"{indent}{pinned}{rest}  # archpin:{_check(pinned)} was {was}"

    def additions(self, text: str, header: str) -> str:
        """`text` with the header and the lines that no edit has supplied."""
        newline = newline_in(text)
        pages = dict.fromkeys([*self._pins.find_links, *(each.page for each in self._pins.kept if each.page)])
        links = (line for url in pages if (line := f"--find-links {url}") not in text.splitlines())
        added = [header, *map(_added, [*links, *self._missing(newline)])]
        if text and not text.endswith(("\n", "\r")):
            text += newline
        if text.endswith(f"\\{newline}"):  # A final backslash would swallow the header.
            text += newline
        return text + newline.join(added) + newline

    def _missing(self, newline: str) -> Iterator[str]:
        pins = self._pins
        for pin, marker, _ in pins.kept:
            yield marked(pin.spelled(), [marker]) + (_hash_option(pin, newline) if self._hashed else "")
        if self._hashed:
            for pin in (pin for pin in pins.everything if pin.name not in self._listed | self._covered):
                yield marked(pin.spelled(extras=pin.extras), pins.guard) + _hash_option(pin, newline)
            return
        for pin in (pin for pin in pins.essential if pin.name not in self._covered):
            platform = [f"sys_platform == '{pins.system}'"] * pin.platform_only
            yield marked(pin.spelled(extras=pin.extras), [*platform, *pins.guard])
        yield from (marked(cap, pins.guard) for cap in pins.caps)


def _without_links(text: str) -> str:
    return "".join(
        line.raw + line.end for line in split_lines(text) if not line.content.startswith("--find-links")
    )


def newline_in(text: str) -> str:
    match = re.search(r"\r\n|\r|\n", text)
    return match[0] if match else "\n"


def _hash_option(pin: Pin, newline: str) -> str:
    return f" \\{newline}    --hash=sha256:{pin.sha256}"


def _added(line: str) -> str:
    return f"{line}  # archpin:{_check(' '.join(line.split()))} added"


def _switched_off(raw: str) -> str:
    return _OFF + re.sub(r"\r\n|\r|\n", lambda end: end[0] + _OFF, raw)
