"""Upload times, and the dates of `--exclude-newer` as uv and pip spell them. No I/O."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from functools import cache

from archpin.errors import UsageError

_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_SPAN = re.compile(
    r"(\d+) ?(w(?:eeks?|ks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z])[ ,]*"
)


def instant(text: str) -> datetime:
    """Python 3.10 reads neither a Z nor every length of fraction."""
    return datetime.fromisoformat(re.sub(r"\.\d+", "", text).replace("Z", "+00:00")).astimezone(timezone.utc)


@cache
def cutoff(text: str) -> datetime | None:
    """A time, a date (the end of that day here), or a span back from now such as "7 days" or P7D."""
    text = text.strip()
    if text.lower() == "false":
        return None
    span = re.sub(r"^pt?|(?<=[wd])t| ago$", "", text.lower())
    try:
        # In ISO 8601 an M before the T is months, which have no fixed length.
        if span and not _SPAN.sub("", span) and not re.match(r"P[^T]*M", text):
            parts = {_UNITS[unit[0]]: int(count) for count, unit in _SPAN.findall(span)}
            return datetime.now(timezone.utc) - timedelta(**parts)
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return instant(f"{text}T00:00") + timedelta(days=1)
        return instant(text)
    except (ValueError, OverflowError):
        hint = (
            'Give a date such as 2023-06-30, a time such as 2023-06-30T12:00:00Z, or a span such as "7 days".'
        )
        raise UsageError(f"{text!r} is not a date for exclude-newer.", [hint]) from None
