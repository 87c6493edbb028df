"""JAX's page of CUDA releases, which alone has a CUDA jaxlib, and the other pages on its host."""

from __future__ import annotations

from collections.abc import Iterator
from urllib.parse import urljoin

from archpin.index import urls
from archpin.index.frameworks import FrameworkIndex
from archpin.index.pages import File
from archpin.index.settings import Index


class JaxIndex(FrameworkIndex):
    framework, title = "jax", "JAX's page"
    default_url = "https://storage.googleapis.com/jax-releases/jax_cuda_releases.html"

    def is_replaced_by_pins(self, url: str) -> bool:
        return self._is_cuda_page(url)

    def _is_cuda_page(self, url: str) -> bool:
        return urls.public(url) in (urls.public(self.url or ""), self.default_url)

    def recognizes(self, url: str) -> bool:
        return self._is_cuda_page(url) or urls.public(url).startswith(urljoin(self.default_url, "jax"))

    def _address(self, url: str) -> str | None:
        return self.url if self._is_cuda_page(url) else self.url and urljoin(self.url, urls.file_name(url))

    def mirrored(self, index: Index) -> Index | None:
        page = self._address(index.url)
        return index._replace(url=page) if page else None

    def owns(self, project: str) -> bool:
        return project.startswith("jax")

    def pages(self, project: str, *, build_named: bool) -> Iterator[str]:
        if self.url and project == "jaxlib" and build_named:
            yield self.url
        if project.startswith(("jax", "libtpu")):
            yield from filter(None, (self._address(url) for url in self.lines if not self._is_cuda_page(url)))

    def must_exist(self, page: str) -> bool:
        return page == self.url

    def offers_dev_releases(self, project: str) -> bool:
        return self.owns(project)

    def source_for(self, file: File, project: str, build: str) -> tuple[str, str] | None:
        return None if file.source.endswith(f"/{project}/") else (file.source, "jax-releases")

    def missing_note(self, project: str, *, build_named: bool) -> str | None:
        if project == "jaxlib" and build_named and not self.url:
            return "a CUDA jaxlib comes only from JAX's page, which was not used (see --jax-index)"
        return None
