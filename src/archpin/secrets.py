"""Keep credentials, and tokens that came from variables, out of everything that archpin writes."""

from __future__ import annotations

import os
import re
import zlib

HIDDEN = "****"

_USERINFO = re.compile(r"(?<=://)[^/\s]*@")
_SECRET_QUERY = re.compile(
    r"(?i)([?&][\w.-]*(?:token|signature|sig|key|password|secret|credential)=)(?!\$\{)[^&\s#'\"]+"
)
_URL = re.compile(r"\w+://[^\s'\"<>]+")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
#: What variables in URLs commonly hold that is no secret: a version, a build, or the name of a host.
_PLAIN = re.compile(r"v?\d+(\.\d+)*|cpu|xpu|(cu|rocm)[\d.]+|main|master|nightly|test|\w+://[^/]+/?")
_LOOKS_LIKE_TOKEN = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}", re.IGNORECASE)
#: A shorter value could stand anywhere by chance, so it is looked for only in URLs on its own host.
_DISTINCTIVE = 8

#: Each secret value, with what to write in its place and the host that it is for.
_known: dict[str, tuple[str, str]] = {}


def expand(text: str) -> str:
    """Fill in each `${NAME}`, as pip does.

    Those in the path or query of a web address are secrets from now on.
    """

    def filled(part: str) -> str:
        return _VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], part)

    for word in text.split() if "${" in text else ():
        if "://" not in (url := filled(word)) or "file://" in url:
            continue
        for match in _VARIABLE.finditer(word):
            before, value = filled(word[: match.start()]), os.environ.get(match[1], "")
            if "://" in value:
                notice_tokens(value)
                _remember(_USERINFO.sub("", value), match[0], url)
            elif "/" in before.partition("://")[2]:
                _remember(value, match[0], url)
    return filled(text)


def notice_tokens(url: str) -> None:
    """For a URL that came whole from a variable: a long run of letters and digits in its path is a secret."""
    if url.startswith("http"):
        for part in re.split(r"[/?&=]", _USERINFO.sub("", url))[3:]:
            if _LOOKS_LIKE_TOKEN.search(part) and not part.endswith((".whl", ".tar.gz")):
                _remember(part, HIDDEN, url)


def _remember(value: str, replacement: str, url: str) -> None:
    from urllib.parse import quote, unquote

    if value and not _PLAIN.fullmatch(value):
        for spelling in (value, unquote(value), quote(value), quote(value, safe="")):
            _known[spelling] = replacement, _host(url)


def _host(url: str) -> str:
    return _USERINFO.sub("", url).partition("://")[2].partition("/")[0]


def write_back(text: str) -> str:
    """`text` with each secret's variable in place of its value, or `HIDDEN` where there is no variable."""
    for value, (replacement, host) in sorted(_known.items(), key=lambda item: -len(item[0])):
        if value not in text:
            continue
        if len(value) >= _DISTINCTIVE:
            text = text.replace(value, replacement)
            continue
        for url in {url for url in _URL.findall(text) if _host(url) == host}:
            start, _, rest = url.partition(host)
            masked = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", replacement, rest)
            text = text.replace(url, start + host + masked)
    return _SECRET_QUERY.sub(rf"\1{HIDDEN}", text)


def holds_secret(text: str) -> bool:
    return write_back(text) != text


def redact(text: str) -> str:
    """Hide every secret in `text`, and the credentials of every URL."""
    return write_back(_USERINFO.sub(f"{HIDDEN}@", text))


def redact_broken(url: str) -> str:
    """Hide all up to the last `@`. A password that breaks a URL's syntax also defeats `redact`."""
    return re.sub(r"(?<=://).*@", f"{HIDDEN}@", url)


def seal(data: bytes) -> bytes:
    """For the cache: each secret becomes a mark, which only a run that has the same secret can `unseal`."""
    for value, mark in _marks():
        data = data.replace(value, mark)
    return data


def unseal(data: bytes) -> bytes | None:
    for value, mark in _marks():
        data = data.replace(mark, value)
    return None if b"\0\1" in data else data


def _marks() -> list[tuple[bytes, bytes]]:
    values = sorted((value.encode(errors="replace") for value in _known), key=len, reverse=True)
    # Letters and digits in a mark could be taken for part of a short secret.
    return [
        (value, b"\0\1" + bytes(128 + zlib.crc32(value) // 16**at % 16 for at in range(4)))
        for value in values
    ]
