"""The PyTorch index: a folder for each variant, and one page for each project that lists them all."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from archpin.frameworks.torch.packages import FAMILY
from archpin.index import urls
from archpin.index.frameworks import FrameworkIndex
from archpin.index.pages import File
from archpin.index.settings import Index
from archpin.plugins.packages import rules_for

_LINE = re.compile(
    r"(?P<root>.*/whl)(?P<channel>/nightly|/test)?(?:/(?P<variant>cpu|xpu|cu\d+|rocm[\d.]+))?(?:/[\w.-]+)?/?"
)


class TorchIndex(FrameworkIndex):
    framework, title = "torch", "the PyTorch index"
    default_url = "https://download.pytorch.org/whl"

    def __init__(self, given: str | None) -> None:
        super().__init__(given)
        self._channel = ""
        #: The folders that the user named for all projects.
        self._folders: list[str] = []

    def _line(self, url: str) -> re.Match[str] | None:
        """Recognize a URL on the PyTorch index, or on the mirror of it that archpin was given."""
        plain, mirror = urls.public(url), urls.public(self.url or "").rstrip("/")
        if mirror and (plain + "/").startswith(mirror + "/"):
            return _LINE.fullmatch("/whl" + plain.removeprefix(mirror))
        official = re.fullmatch(r"download(-r2)?\.pytorch\.org", urlsplit(plain).hostname or "")
        return _LINE.fullmatch(plain) if official and not plain.endswith(".whl") else None

    def recognizes(self, url: str) -> bool:
        return self._line(url) is not None

    def add_line(self, url: str, *, for_all: bool) -> None:
        super().add_line(url, for_all=for_all)
        if line := self._line(url):
            self._channel = self._channel or line["channel"] or ""
            self.variant = self.variant or line["variant"]
            folder = (line["channel"] or "") + (f"/{line['variant']}" if line["variant"] else "")
            self._folders += [folder] if for_all and folder not in self._folders else []

    def add_backend(self, backend: str) -> None:
        self.add_line(f"{self.default_url}/{backend}", for_all=False)

    def tie(self, project: str, url: str) -> bool:
        if project in FAMILY and (line := self._line(url)):
            self.ties[project] = line["variant"] or ""
        return project in FAMILY

    def mirrored(self, index: Index) -> Index | None:
        if not (self.url and (line := self._line(index.url))):
            return None
        url = self.url.rstrip("/") + line[0].removeprefix(line["root"])
        return index._replace(url=url, ignored_statuses=(403,))

    def owns(self, project: str) -> bool:
        return project in FAMILY or rules_for(project).comes_with_user(project)

    def pages(self, project: str, *, build_named: bool) -> Iterable[str]:
        folders = [self._channel] if self.owns(project) else self._folders
        return [f"{self.url.rstrip('/')}{folder}/{project}/" for folder in folders] if self.url else []

    def must_exist(self, page: str) -> bool:
        return page.endswith("/torch/")

    def lists(self, file: File) -> bool:
        """Retired folders such as cu121_full repeat the file names of the real ones."""
        return not re.search(r"/(cu\d+|cpu)[_-][\w-]+/[^/]*$", file.entry["url"])

    def offers_dev_releases(self, project: str) -> bool:
        """The stable index holds a few stray nightlies."""
        return bool(self.url) and "/nightly" in f"{self.url}{self._channel}"

    def source_for(self, file: File, project: str, build: str) -> tuple[str, str] | None:
        if not file.source.endswith(f"/{project}/"):
            return None
        folder = file.source.removesuffix(f"/{project}/") + (
            f"/{build}" if build and project in FAMILY else ""
        )
        return folder, f"pytorch-{folder.rpartition('/')[2]}"
