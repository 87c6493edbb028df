"""A listed wheel's metadata and survey: from the catalog, else the cache, else the wheel."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from packaging.utils import canonicalize_name

from archpin import limits
from archpin.errors import FetchError, UsageError
from archpin.events import Event
from archpin.index import urls
from archpin.index.client import Client, NoRangesError
from archpin.index.pages import File, parse_version
from archpin.model.facts import Survey
from archpin.target.installed import Record
from archpin.tasks import Once
from archpin.wheels import observations
from archpin.wheels.archive import Archive, BadArchiveError, LocalBytes, RemoteBytes, read_small
from archpin.wheels.catalog import Catalog
from archpin.wheels.metadata import Metadata, parse_metadata
from archpin.wheels.observations import Observation

if TYPE_CHECKING:
    from archpin.plugins.interfaces import Vendor

T = TypeVar("T")

_OPEN_WHEELS = 64
_METADATA = re.compile(rb"\.dist-info/METADATA")


def project_of(file: File) -> str:
    return canonicalize_name(file.filename.partition("-")[0])


def is_native(file: File) -> bool:
    return file.is_wheel and not file.filename.endswith("-any.whl")


class WheelReader:
    """Reads each wheel once, however many threads ask."""

    def __init__(self, client: Client, catalog: Catalog) -> None:
        self._client = client
        self._catalog = catalog
        #: The wheels that were opened last, since a wheel's libraries are often read after its metadata.
        self._remote = lru_cache(_OPEN_WHEELS)(self._open)
        self.metadata: Once[File, Metadata] = Once(self._metadata)
        self._observed: Once[tuple[File, Observation[Any]], Any] = Once(lambda key: self._observe(*key))

    def observe(self, file: File, observation: Observation[T]) -> T:
        found: T = self._observed((file, observation))
        return found

    def survey(self, file: File, vendor: Vendor, *, briefly: bool = False) -> Survey:
        """`briefly` asks for a glance, unless the catalog has the whole survey."""
        if not is_native(file) and not (
            self.metadata(file).gpu_hint and (file.size or limits.MIB) >= limits.MIB
        ):
            return Survey()
        return self.observe(
            file, self.survey_of(file, vendor, briefly and not self.is_catalogued(file, vendor))
        )

    def survey_of(self, file: File, vendor: Vendor, briefly: bool = False) -> Observation[Survey]:
        read = vendor.glance if briefly else vendor.survey
        return observations.survey(
            vendor, lambda contents: read(contents, hinted=self.metadata(file).gpu_hint), briefly=briefly
        )

    def _metadata(self, file: File) -> Metadata:
        if entry := self._catalog.lookup(project_of(file), file):
            return entry.metadata
        if saved := self._recall("metadata-1", file):
            return Metadata.from_json(saved)
        metadata = self._sidecar(file) or self._read(file, lambda archive: _embedded(archive, file))
        self._client.cache.put_json("metadata-1", self._key(file), metadata)
        return metadata

    def _observe(self, file: File, observation: Observation[T]) -> T:
        entry = self._catalog.lookup(project_of(file), file)
        saved = entry.observed.get(observation.kind) if entry else None
        if saved is not None or (saved := self._recall(observation.kind, file)) is not None:
            return observation.from_json(saved)
        if self.metadata(file).gpu_hint:
            self._client.progress(Event("detail", f"Reading {file.filename}"))
        found = self._read(file, observation.read)
        self._client.cache.put_json(observation.kind, self._key(file), found)
        return found

    def is_catalogued(self, file: File, vendor: Vendor | None = None) -> bool:
        entry = self._catalog.lookup(project_of(file), file)
        return entry is not None and (vendor is None or self.survey_of(file, vendor).kind in entry.observed)

    def record(self, file: File) -> Record:
        return self.observe(file, observations.RECORD)

    def thorough_survey(self, file: File, vendor: Vendor) -> Survey:
        """A survey that does not stop at the cheap look."""
        found = self.survey(file, vendor)
        if not found.is_empty or (is_native(file) and self.metadata(file).gpu_hint):
            return found
        return self._read(file, lambda archive: vendor.survey(archive, hinted=True))

    def quick_survey(self, file: File, vendor: Vendor) -> Survey:
        """A survey that goes on only if the cheap look shows something."""
        return self._read(file, lambda archive: vendor.survey(archive, hinted=False))

    def _key(self, file: File) -> str:
        if not file.sha256 and (path := urls.local_path(file.url)):
            status = path.stat()
            return f"{path} {status.st_size} {status.st_mtime_ns}"
        return file.key

    def _recall(self, kind: str, file: File) -> list[object] | None:
        """What an earlier run read. A remote file with no hash may have changed since."""
        if file.sha256 or self._client.network.offline or urls.local_path(file.url):
            saved: list[object] | None = self._client.cache.get_json(kind, self._key(file))
            return saved
        return None

    def _sidecar(self, file: File) -> Metadata | None:
        """PEP 658 metadata. If it is missing or wrong, the wheel itself still has it."""
        if not file.sidecar or urls.local_path(file.url):
            return None
        address, mark, query = self._client.url_of(file).partition("?")
        data = self._client.small(f"{address}.metadata{mark}{query}", limits.METADATA_BYTES)
        if data is None or file.sidecar_sha256 not in (None, hashlib.sha256(data).hexdigest()):
            return None
        metadata = parse_metadata(data)
        return metadata if _describes(metadata, file) else None

    def _open(self, file: File) -> Archive:
        return Archive(RemoteBytes(self._client, file))

    def _read(self, file: File, use: Callable[[Archive], T]) -> T:
        """Read by ranges, or from a whole download where the server cannot serve them."""
        try:
            if not (path := self._client.on_disk(file)):
                try:
                    return use(self._remote(file))
                except NoRangesError:
                    path = self._client.download(file).path
            return use(Archive(LocalBytes(path)))
        except BadArchiveError as error:
            # A file that the user named is input. One that an index lists is the index's fault.
            kind = UsageError if not file.page and urls.local_path(file.url) else FetchError
            raise kind(f"Cannot read {file.url}: {error}.") from None
        except FileNotFoundError:
            raise FetchError(f"Cannot read {file.url}: there is no such file.") from None


def _describes(metadata: Metadata, file: File) -> bool:
    version = parse_version(metadata.version)
    same_version = version is not None and version.public == file.version.public
    return same_version and canonicalize_name(metadata.name) == project_of(file)


def _embedded(archive: Archive, file: File) -> Metadata:
    for find in (archive.find_near_end, archive.find):
        for member in find(_METADATA):
            if member.name.count("/") == 1:
                metadata = parse_metadata(read_small(archive, member, limits.METADATA_BYTES))
                if canonicalize_name(metadata.name) == project_of(file):
                    return metadata
    raise BadArchiveError(f"it has no metadata for {project_of(file)}")
