"""Decide the index settings from layers of options. docs/configuration.md has the order. No I/O."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from archpin.errors import UsageError
from archpin.index import dates, urls
from archpin.index.settings import Index, IndexSettings, Network, pypi
from archpin.settings.framework_lines import FrameworkLines
from archpin.settings.options import PipOptions, merge


def index_settings(
    layers: Sequence[PipOptions], given: Mapping[str, str | None], *, as_written: bool = False
) -> IndexSettings:
    """Merge the layers, strongest first.

    `given` has a mirror of each framework's index, or "off". A line for such an index chooses a channel and
    a variant, and never replaces the main index.
    With `as_written` it is an index like any other, as it is for pip and uv.
    """
    options = merge(layers)
    lines = FrameworkLines(given, as_written)
    if options.torch_backend and options.torch_backend != "auto":
        lines.add_backend(options.torch_backend)
    declared = _by_name(index for layer in layers for index in layer.indexes)
    indexes = list(_search_order(layers, declared, options.index_strategy, lines))
    links = [index.url for index in lines.others(Index(url, flat=True) for url in options.find_links)]
    ties = dict(_ties(options, declared, next((each for each in indexes if each.default), Index("")), lines))
    if options.no_index and ties:
        raise UsageError(f"{next(iter(ties))} is tied to an index, and --no-index rules out every index.")
    exclude_newer = [
        *options.exclude_newer_package,
        *([("", options.exclude_newer)] * bool(options.exclude_newer)),
    ]
    for _, text in exclude_newer:
        dates.cutoff(text)
    settings = IndexSettings(
        () if options.no_index else tuple(indexes),
        tuple(links),
        bool(options.no_index),
        tuple(ties.items()),
        tuple(exclude_newer),  # type: ignore[arg-type]
        network=_network(options, layers[0].timeout),
    )
    private = bool(options.no_index) or not any(each.default and _is_pypi(each.url) for each in indexes)
    return lines.added_to(settings, private=private)


def _is_pypi(url: str) -> bool:
    return not url or url.rstrip("/") == pypi()


def _by_name(indexes: Iterable[Index]) -> list[Index]:
    """Of two indexes with one name, the stronger counts."""
    found: dict[object, Index] = {}
    for index in indexes:
        found.setdefault(index.name or index, index)
    return list(found.values())


def _search_order(
    layers: Sequence[PipOptions], declared: list[Index], strategy: str | None, lines: FrameworkLines
) -> Iterator[Index]:
    general = lines.others(each for each in declared if not each.explicit and not each.default)
    # Poetry's primary sources, and PDM's once one is named pypi, are all that those tools search.
    if own := lines.others(each for each in declared if each.default and each.priority != "first"):
        in_project = lines.others(
            each for layer in layers if layer.place == "project" for each in layer.indexes
        )
        flags = lines.others(_plain([layers[0].index_url, *layers[0].extra_index_url]))
        yield from (*own, *flags, *(each for each in general if each in in_project))
        return
    named = [each for layer in layers for each in _named_in(layer, declared, lines)]
    for_uv = any(index.priority == "first" for index in (*general, *(each.source for each in named)))
    for_pip = any(each.place == "pip" for each in named)
    named = _as_in_uv(named) if for_uv and not for_pip else _as_in_pip(named)
    main = next((each.source for each in named if each.is_main), Index(""))
    extras = [each for each in named if not each.is_main]
    if for_uv:  # uv takes pip's flags and lines for its own kind of index.
        general = _with_pips_extras(general, extras)
        extras = [each for each in extras if each.place == "pip"]
    extras.sort(key=lambda each: ("pip", "flags", "requirements").index(each.place))
    pool = {
        each.url: each
        for each in reversed(
            [*([] if main.explicit else [main._replace(default=True)]), *(each.source for each in extras)]
        )
    }
    in_order = dict.fromkeys([*([] if main.explicit else [main.url]), *(each.source.url for each in extras)])
    # Of two files that fit equally well, pip takes the one from the index that was named last.
    for index in (*general, *(pool[url] for url in reversed(in_order))):
        if index.priority == "first" and (index.default or strategy == "unsafe-best-match"):
            index = index._replace(priority="pooled")
        elif index.priority == "first" and strategy == "unsafe-first-match":
            index = index._replace(priority="preferred")
        # pip passes over an index that answers 403, and so does uv once it may look further.
        by_pip = len(pool) > 1 and index.priority == "pooled" and not index.name
        if by_pip or (strategy or "").startswith("unsafe"):
            index = index._replace(ignored_statuses=(*index.ignored_statuses, 403))
        yield index


class _Named(NamedTuple):
    """A main index, or an extra one of pip's kind."""

    place: str
    source: Index
    is_main: bool


def _named_in(layer: PipOptions, declared: list[Index], lines: FrameworkLines) -> Iterator[_Named]:
    mains = [
        *(each for each in layer.indexes if each.default and each in declared),
        *_plain([layer.index_url]),
    ]
    listed = [
        *((index, True) for index in mains),
        *((index, False) for index in _plain(layer.extra_index_url)),
        *((Index(url), option == "index-url") for option, url in layer.index_lines),
    ]
    return (_Named(layer.place, own, is_main) for index, is_main in listed for own in lines.others([index]))


def _as_in_pip(named: list[_Named]) -> list[_Named]:
    """An `--index-url` line takes the place of every index before it. Only the flag is stronger."""
    lines = [at for at, each in enumerate(named) if each.place == "requirements" and each.is_main]
    if not lines:
        return named
    flag = [each for each in named if each.place == "flags" and each.is_main]
    return [*flag, *(each for each in named[lines[-1] :] if each.place == "requirements")]


def _as_in_uv(named: list[_Named]) -> list[_Named]:
    """For uv, a requirements file comes last."""
    return sorted(named, key=lambda each: each.place == "requirements")


def _with_pips_extras(general: list[Index], extras: list[_Named]) -> list[Index]:
    flags, lines = (
        [each.source._replace(priority="first") for each in extras if each.place == place]
        for place in ("flags", "requirements")
    )
    variables = [each for each in general if each.key.startswith("$")]
    # The flag takes the place of UV_EXTRA_INDEX_URL.
    by_variable = [each for each in variables if not (flags and each.key == "$extra-index-url")]
    return [*by_variable, *flags, *(each for each in general if each not in variables), *lines]


def _plain(locations: Iterable[str | None]) -> list[Index]:
    return [Index(url) for url in locations if url]


def _ties(
    options: PipOptions, declared: list[Index], main: Index, lines: FrameworkLines
) -> Iterator[tuple[str, Index]]:
    found: dict[str, Index] = {}
    for tie in options.ties:
        by_name = [each for each in declared if each.name == tie.index_name] if tie.index_name else [main]
        index = tie.defined or next(iter(by_name), None)
        if index is None:
            raise UsageError(
                f"{tie.where} ties {tie.project} to the index {tie.index_name!r}, which is not defined."
            )
        if urls.public((earlier := found.setdefault(tie.project, index)).url) != urls.public(index.url):
            message = (
                f"{tie.where} ties {tie.project} to {index.url}, and "
                f"another project ties it to {earlier.url}."
            )
            raise UsageError(message)
    for project, index in found.items():
        if own := lines.tie(project, index):
            yield project, own


def _network(options: PipOptions, flag: float | None) -> Network:
    """Images set long timeouts for downloads, so only the `flag` lengthens the wait for a blocked host."""
    timeout = options.timeout or Network.timeout
    cleared = [(f"{name}_proxy", "") for name in ("http", "https", "all") if options.no_proxy_env]
    return Network(
        timeout,
        flag or min(timeout, Network.optional_timeout),
        Network.retries if options.retries is None else options.retries,
        bool(options.offline),
        options.cert and os.path.abspath(os.path.expanduser(options.cert)),
        options.client_cert and os.path.abspath(os.path.expanduser(options.client_cert)),
        options.proxy and (options.proxy if "://" in options.proxy else f"http://{options.proxy}"),
        tuple(host.rpartition("://")[2].rstrip("/") for host in options.trusted_host),
        (*cleared, *options.proxy_variables[::-1]),
        options.keyring_provider not in (None, "disabled"),
    )
