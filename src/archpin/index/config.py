"""Decide the index settings from layers of options. docs/configuration.md has the order. No I/O."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from archpin.errors import UsageError, redact_broken
from archpin.index import urls
from archpin.index.options import PipOptions, merge
from archpin.index.settings import JAX_PAGE, TORCH_INDEX, IndexSettings, Network, pypi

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
    plain = urls.public(url)
    return plain == urls.public(jax_page or "") or plain.startswith(JAX_PAGE.rpartition("/")[0] + "/jax_")


def index_settings(
    layers: Sequence[PipOptions], torch_index: str | None, jax_page: str | None, offline: bool
) -> IndexSettings:
    """Merge the layers. Lines for the PyTorch index or the JAX page only choose a channel and a variant."""
    torch_root, jax_root = (
        None if each in (None, "off") else _checked(str(each)) for each in (torch_index, jax_page)
    )
    torch_lines, jax_lines = [], []

    def own(locations: Sequence[str | None]) -> tuple[str, ...]:
        kept = []
        for url in map(_checked, filter(None, locations)):
            if match := torch_line(url, torch_root):
                torch_lines.append(match)
            elif jax_line(url, jax_root):
                jax_lines.append(url)
            else:
                kept.append(url)
        return tuple(kept)

    options = merge(layers)
    index_url = next(iter(own([layer.index_url for layer in layers])), None)
    extra, first, links = own(options.extra_index_url), own(options.first_indexes), own(options.find_links)
    pinned = tuple((name, url) for name, given in options.pinned_indexes for url in own([given]))
    private = bool(options.no_index) or (index_url is not None and index_url.rstrip("/") != pypi())
    if torch_index is None and (torch_lines or not private):
        torch_root = TORCH_INDEX
    if jax_page is None and (jax_lines or not private):
        jax_root = JAX_PAGE
    channel = next((line["channel"] for line in torch_lines if line["channel"]), "")
    return IndexSettings(
        index_url,
        extra,
        links,
        bool(options.no_index),
        first,
        pinned,
        torch_index=torch_root and torch_root.rstrip("/") + channel,
        jax_page=jax_root,
        torch_variant=next((line["variant"] for line in torch_lines if line["variant"]), None),
        private=private and torch_index is None and not torch_lines,
        network=Network(
            options.timeout or Network.timeout,
            Network.retries if options.retries is None else options.retries,
            offline,
            options.cert and os.path.abspath(os.path.expanduser(options.cert)),
            options.client_cert and os.path.abspath(os.path.expanduser(options.client_cert)),
            options.proxy and (options.proxy if "://" in options.proxy else f"http://{options.proxy}"),
            tuple(host.rpartition("://")[2].rstrip("/") for host in options.trusted_host),
        ),
    )


def _checked(location: str) -> str:
    url = urls.as_url(location)
    try:
        scheme, host, _ = urls.origin(url)
    except ValueError:
        scheme = host = ""
    if scheme != "file" and not (scheme in ("http", "https") and host):
        shown = redact_broken(url)  # The usual cause is a password with a slash in it.
        raise UsageError(
            f"{shown} is not a valid index URL.", ["Percent-encode any /, #, ? or @ in a password."]
        )
    return url
