"""Split a requirements file into logical lines that keep their exact text, and parse each. No I/O."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from archpin import secrets
from archpin.errors import UsageError

_PHYSICAL = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")
_COMMENT = re.compile(r"(?:^|(?<=\s))#")
_FIRST_OPTION = re.compile(r"(?:^|(?<=\s))(?:--[a-z]|-[a-zA-Z](?=\s)|(?<![\s\S])-)")
_SHORT = {
    "-r": "requirement",
    "-c": "constraint",
    "-e": "editable",
    "-i": "index-url",
    "-f": "find-links",
    "-C": "config-settings",
}
_SWITCHES = {"no-index", "pre", "prefer-binary", "require-hashes", "no-require-hashes"}
_VALUED = {
    *_SHORT.values(),
    "extra-index-url",
    "trusted-host",
    "only-binary",
    "no-binary",
    "hash",
    "all-releases",
    "only-final",
    "use-feature",
}


class Line(NamedTuple):
    number: int
    #: The exact text, continuations included, without the last line end.
    raw: str
    end: str
    #: What pip reads: joined, and without comments.
    content: str


class Parsed(NamedTuple):
    requirement: str
    options: list[tuple[str, str]]


def split_lines(text: str) -> Iterator[Line]:
    raw: list[str] = []
    content: list[str] = []
    for number, match in enumerate(_PHYSICAL.finditer(text), 1):
        body, end = match.groups()
        code = _COMMENT.split(body, maxsplit=1)[0]
        # Editors leave spaces after a backslash, and nothing else that a line may end with looks like this.
        continued = code == body and bool(re.search(r"(^|\s)\\\s*$|\\$", body[-200:]))
        content.append(code.rstrip()[:-1] if continued else code)
        if end and (continued or (raw and body.lstrip().startswith("#") and _continues(text, match.end()))):
            raw.append(body + end)
            continue
        if raw or body or end:
            yield Line(number - len(raw), "".join(raw) + body, end, "".join(content).strip())
        raw, content = [], []


def _continues(text: str, at: int) -> bool:
    """Whether the line after a comment inside a continuation still belongs to it."""
    return text[at : at + 200].lstrip(" \t").startswith("--hash")


def parse_line(line: Line, where: str) -> Parsed:
    content = secrets.expand(line.content)
    content = content.replace("\xa0", " ").replace("\u200b", "")  # As pasted from a web page.
    start = _FIRST_OPTION.search(content)
    if not start:
        return Parsed(content, [])
    options = []
    if editable := re.match(r"(?:-e\s*|--editable[\s=]+)(.+?)(?=\s+(?:-C|--config-s)|\Z)", content):
        options.append(("editable", editable[1].strip().strip("\"'") if ";" not in content else editable[1]))
    lexer = shlex.shlex(content[editable.end() if editable else start.start() :], posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # Windows paths have backslashes.
    try:
        words = iter(list(lexer))
    except ValueError:
        raise UsageError(f"{where}: a quotation mark is not closed.") from None
    for word in words:
        if word[:2] in _SHORT:
            name, value = _SHORT[word[:2]], word[2:]
        else:
            name, _, value = word.removeprefix("--").partition("=")
            name = _unabbreviated(name)
        if not word.startswith("-") or name not in _SWITCHES | _VALUED:
            raise UsageError(
                f"{where}: archpin does not support {word.partition('=')[0]!r} in a requirements file."
            )
        if name in _VALUED and not (value := value or next(words, "")):
            raise UsageError(f"{where}: --{name} needs a value.")
        options.append((name, value))
    return Parsed(content[: start.start()].strip(), options)


def _unabbreviated(name: str) -> str:
    """pip takes any start of an option's name that fits no other."""
    known = _SWITCHES | _VALUED
    fitting = [each for each in known if each.startswith(name)]
    return (
        "index-url" if name == "pypi-url" else fitting[0] if name not in known and len(fitting) == 1 else name
    )
