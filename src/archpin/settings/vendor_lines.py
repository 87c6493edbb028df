"""Users' lines for the PyTorch index and for JAX's host, which archpin reads in its own way. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from archpin.errors import UsageError
from archpin.index import urls
from archpin.index.settings import JAX_PAGE, TORCH_INDEX, Index, IndexSettings
from archpin.index.urls import checked
from archpin.tables import table

_TORCH_LINE = re.compile(
    r"(?P<root>.*/whl)(?P<channel>/nightly|/test)?(?:/(?P<variant>cpu|xpu|cu\d+|rocm[\d.]+))?(?:/[\w.-]+)?/?"
)


def torch_line(url: str, torch_index: str | None) -> re.Match[str] | None:
    """Recognize a URL on the PyTorch index, or on the mirror of it that archpin was given."""
    plain = urls.public(url)
    mirror = urls.public(torch_index or "").rstrip("/")
    if mirror and (plain + "/").startswith(mirror + "/"):
        return _TORCH_LINE.fullmatch("/whl" + plain.removeprefix(mirror))
    official = re.fullmatch(r"download(-r2)?\.pytorch\.org", urlsplit(plain).hostname or "")
    return _TORCH_LINE.fullmatch(plain) if official and not plain.endswith(".whl") else None


def jax_line(url: str, jax_page: str | None) -> bool:
    """Recognize JAX's page of CUDA releases."""
    return urls.public(url) in (urls.public(jax_page or ""), JAX_PAGE)


def _on_jax_host(url: str) -> bool:
    return urls.public(url).startswith(urljoin(JAX_PAGE, "jax"))


class VendorLines:
    """Collects the lines that name the PyTorch index or JAX's host, and leaves the others."""

    def __init__(self, torch_index: str | None, jax_page: str | None, as_written: bool) -> None:
        self._given, self._as_written = (torch_index, jax_page), as_written
        self._torch, self._jax = (
            None if each == "off" else checked(each or default)
            for each, default in ((torch_index, TORCH_INDEX), (jax_page, JAX_PAGE))
        )
        self._torch_lines: list[re.Match[str]] = []
        self._folders: list[str] = []
        self._jax_lines: list[str] = []
        self._ties: list[tuple[str, str]] = []

    def others(self, indexes: Iterable[Index]) -> list[Index]:
        return list(filter(None, map(self.take, indexes)))

    def take(self, index: Index, *, for_all: bool = True) -> Index | None:
        """Gives back the index if it is to be searched like any other."""
        index = index._replace(url=index.url and checked(index.url))
        match = torch_line(index.url, self._torch)
        if not (match or jax_line(index.url, self._jax) or _on_jax_host(index.url)):
            return index
        if self._as_written:
            return self._mirrored(index, match)
        if match:
            self._torch_lines.append(match)
            self._folders += [_folder(match)] if for_all else []
        else:
            self._jax_lines.append(index.url)
        return None

    def tie(self, project: str, index: Index) -> Index | None:
        match = torch_line(checked(index.url), self._torch) if index.url else None
        if match and project not in table("packages")["torch"]["family"] and not self._as_written:
            if not self._torch:
                raise UsageError(
                    f"{project} is tied to the PyTorch index, which is off.", ["See --torch-index."]
                )
            return self._mirrored(index, match)
        if match and not self._as_written:
            self._ties.append((project, match["variant"] or ""))
        return self.take(index, for_all=False)

    def _mirrored(self, index: Index, match: re.Match[str] | None) -> Index | None:
        """The same index at the address that archpin may use. None if that host is off."""
        if not match:
            page = (
                self._jax
                if jax_line(index.url, self._jax)
                else self._jax and urljoin(self._jax, urls.file_name(index.url))
            )
            return index._replace(url=page) if page else None
        url = self._torch and self._torch.rstrip("/") + match[0].removeprefix(match["root"])
        return index._replace(url=url, ignored_statuses=(403,)) if url else None

    def added_to(self, settings: IndexSettings, *, private: bool) -> IndexSettings:
        if self._as_written:
            return settings
        torch_given, jax_given = self._given
        torch = self._torch if torch_given or self._torch_lines or not private else None
        jax = self._jax if jax_given or self._jax_lines or not private else None
        channel = next((line["channel"] for line in self._torch_lines if line["channel"]), "")
        links = (self._mirrored(Index(url), None) for url in self._jax_lines if not jax_line(url, self._jax))
        return replace(
            settings,
            torch_index=torch and torch.rstrip("/") + channel,
            jax_page=jax,
            torch_variant=next((line["variant"] for line in self._torch_lines if line["variant"]), None),
            torch_lines=tuple(dict.fromkeys(torch.rstrip("/") + each for each in self._folders))
            if torch
            else (),
            jax_links=tuple(index.url for index in links if index),
            torch_ties=tuple(self._ties) if torch else (),
            private=private and not torch_given and not self._torch_lines,
        )


def _folder(line: re.Match[str]) -> str:
    return (line["channel"] or "") + (f"/{line['variant']}" if line["variant"] else "")
