"""The one HTTP session: credentials, retries, and bounds on time and size."""

from __future__ import annotations

import contextlib
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from archpin import __version__, limits
from archpin.errors import FetchError
from archpin.index import urls
from archpin.index.connections import Adapter
from archpin.index.credentials import Credentials
from archpin.index.settings import Network
from archpin.tasks import Once

T = TypeVar("T")

_PASSING = {408, 425, 429, 500, 502, 503, 504, 520, 522, 524, 527}
_REDIRECTS = 10
_LONGEST_PAUSE = 60
#: A body that stays under this rate for a whole timeout counts as stalled.
_SLOWEST_BYTES_PER_SECOND = 1024
#: A body that brings this much within one timeout is read in blocks from there on.
_FAST_BYTES = limits.MIB // 8
_BLOCK_BYTES = limits.MIB // 2


class RetryableError(Exception):
    """An answer that may be right next time."""

    def __init__(self, reason: str, pause: float | None = None) -> None:
        super().__init__(reason)
        self.pause = pause


class Http:
    """HTTP requests with credentials, redirects, retries and time limits."""

    def __init__(self, network: Network, credentials: Credentials) -> None:
        self._network = network
        self._credentials = credentials
        self._adapter = Adapter(network)
        self._routes = Once(self._route)
        self._closed = threading.Event()
        self.received = 0
        if network.trusted_hosts:
            warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)

    def close(self) -> None:
        self._closed.set()
        self._adapter.close()

    def get(
        self,
        url: str,
        read: Callable[[requests.Response], T],
        headers: Mapping[str, str] | None = None,
        *,
        patient: bool = True,
    ) -> T:
        """Request `url` and give the answer to `read`, again if either meets a passing fault.

        For a host that archpin can do without it is not `patient`: it retries once, and never after a
        timeout.
        """
        retries = self._network.retries if patient else min(self._network.retries, 1)
        timeout = self._network.timeout
        connect = timeout if patient else self._network.optional_timeout
        attempt = 0
        while True:
            try:
                with contextlib.closing(self._follow(url, headers or {}, (connect, timeout))) as response:
                    return read(response)
            except (RetryableError, requests.RequestException, urllib3.exceptions.HTTPError) as error:
                pause = getattr(error, "pause", None) or 0.2 * 2**attempt
                hopeless = isinstance(error, requests.exceptions.SSLError | ValueError)
                tired = not patient and (pause > 2 or isinstance(error, requests.Timeout))
                if (
                    attempt >= retries
                    or hopeless
                    or tired
                    or pause > _LONGEST_PAUSE
                    or self._closed.wait(pause)
                ):
                    why = _describe(error, connect if isinstance(error, requests.ConnectTimeout) else timeout)
                    raise FetchError(f"Cannot read {url}: {why}.", _hints(error)) from None
                attempt += 1

    def chunks(self, response: requests.Response) -> Iterator[bytes]:
        """The body as it arrives."""
        since, arrived = time.monotonic(), 0
        while chunk := _next_chunk(response.raw, fast=arrived > _FAST_BYTES):
            self.received += len(chunk)
            arrived += len(chunk)
            if self._closed.is_set():
                raise FetchError("The download was abandoned.")
            if (elapsed := time.monotonic() - since) > self._network.timeout:
                if arrived < elapsed * _SLOWEST_BYTES_PER_SECOND:
                    raise RetryableError("the transfer stalled")
                since, arrived = time.monotonic(), 0
            yield chunk

    def body(self, response: requests.Response, limit: int) -> bytes:
        parts, size = [], 0
        for chunk in self.chunks(response):
            parts.append(chunk)
            size += len(chunk)
            if size > limit:
                raise FetchError(f"{response.url} is over the limit of {limit // limits.MIB} MiB.")
        return b"".join(parts)

    def _follow(
        self, url: str, headers: Mapping[str, str], timeout: tuple[float, float]
    ) -> requests.Response:
        """Follow redirects here, so that each hop gets its own origin's credentials and no other's."""
        for _ in range(_REDIRECTS):
            origin = urls.origin(url)
            netrc, proxies, verify = self._routes(origin)
            login = self._credentials.for_url(url, netrc)
            request = requests.Request(
                "GET",
                urls.public(url),
                headers={"User-Agent": f"archpin/{__version__}", "Accept-Encoding": "gzip", **headers},
                auth=_utf8(login),
            ).prepare()
            response = self._adapter.send(request, True, timeout, verify, self._network.client_cert, proxies)
            if response.status_code in _PASSING:
                response.close()
                raise RetryableError(f"HTTP {response.status_code}", _retry_after(response))
            if response.status_code in (401, 403) and self._credentials.ask_keyring(url, login):
                response.close()
                continue
            if not response.is_redirect:
                return response
            response.close()
            try:
                urls.origin(url := urljoin(response.url, response.headers["Location"]))
            except ValueError:
                raise FetchError(f"{response.url} redirects to an address that is not a valid URL.") from None
            if urlsplit(url).scheme not in ("https", origin[0]):
                raise FetchError(f"{response.url} redirects to {url}, which is not secure.")
        raise FetchError(f"Cannot read {url}: too many redirects.")

    def _route(self, origin: urls.Origin) -> tuple[tuple[str, str] | None, dict[str, str], bool]:
        """The netrc entry, the proxies and whether to verify TLS. Looked up once for each origin."""
        scheme, host, port = origin
        url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}/"
        proxy, own = self._network.proxy, dict(self._network.proxy_variables)
        proxies = requests.utils.get_environ_proxies(url, own.get("no_proxy"))
        if own and not requests.utils.should_bypass_proxies(url, own.get("no_proxy")):
            proxies |= {name.removesuffix("_proxy"): value for name, value in own.items()}
        proxies = {"all": proxy} if proxy else {name: value for name, value in proxies.items() if value}
        trusted = {host, f"{host}:{port}"} & set(self._network.trusted_hosts)
        return requests.utils.get_netrc_auth(url), proxies, not trusted


def _next_chunk(raw: urllib3.BaseHTTPResponse, *, fast: bool) -> bytes:
    """Whatever has arrived, or a whole block: threads that take turns at each TLS record are 3x slower."""
    if not fast:
        return raw.read1(limits.MIB, decode_content=True)
    # No timeout ends a read that goes on getting a few bytes.
    watchdog = threading.Timer(_BLOCK_BYTES / _SLOWEST_BYTES_PER_SECOND, raw.shutdown)
    watchdog.daemon = True
    watchdog.start()
    try:
        return raw.read(_BLOCK_BYTES, decode_content=True)
    finally:
        watchdog.cancel()


def _utf8(auth: tuple[str, str] | None) -> Any:
    return auth and (auth[0].encode(), auth[1].encode())


def _retry_after(response: requests.Response) -> float | None:
    value = response.headers.get("Retry-After", "")
    if value.isdecimal():
        return float(value)
    try:
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None


def _describe(error: Exception, timeout: float) -> str:
    if isinstance(error, RetryableError):
        return f"{error}, retry after {error.pause:.0f} s" if error.pause else str(error)
    if isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError):
        return f"no answer in {timeout:g} s"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy could not be used"
    if cause := re.search(r"\[(?:Errno -?\d+|WinError \d+|SSL: \w+)\] ([^('\"]+)", str(error)):
        return cause[1].strip()
    return str(error) if isinstance(error, ValueError) else "the connection was cut"


def _hints(error: Exception) -> list[str]:
    if isinstance(error, requests.exceptions.SSLError):
        return ["Behind a company proxy, pass its certificate with --cert FILE."]
    return []
