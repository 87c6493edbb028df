"""Where packages come from and how to reach them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from urllib.parse import urljoin

TORCH_INDEX = "https://download.pytorch.org/whl"
JAX_PAGE = "https://storage.googleapis.com/jax-releases/jax_cuda_releases.html"


@cache
def pypi() -> str:
    from distlib.index import DEFAULT_INDEX

    return urljoin(str(DEFAULT_INDEX), "/simple")


@dataclass(frozen=True)
class Network:
    timeout: float = 15
    retries: int = 3
    offline: bool = False
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()


@dataclass(frozen=True)
class IndexSettings:
    """URLs here may hold credentials."""

    #: None stands for PyPI.
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    #: Indexes from uv's settings. As in uv, the first that has a project is its only source.
    first_indexes: tuple[str, ...] = ()
    #: Projects that `[tool.uv.sources]` ties to one index.
    pinned_indexes: tuple[tuple[str, str], ...] = ()
    torch_index: str | None = None
    jax_page: str | None = None
    #: The variant that the user's PyTorch index line names, such as `cu126`.
    torch_variant: str | None = None
    #: Whether the public PyTorch and JAX hosts are left out because the user has an index of their own.
    private: bool = False
    network: Network = Network()

    @property
    def indexes(self) -> tuple[str, ...]:
        return () if self.no_index else (self.index_url or pypi(), *self.extra_index_urls)

    @property
    def configured_urls(self) -> tuple[str, ...]:
        urls = (self.index_url, self.torch_index, self.jax_page, *self.extra_index_urls, *self.find_links)
        return (*filter(None, urls), *self.first_indexes, *(url for _, url in self.pinned_indexes))
