"""Opening many connections at once: one goes first to each host, and certificates are loaded once."""

from __future__ import annotations

import os
import ssl
import threading
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from archpin.errors import UsageError
from archpin.index.settings import Network
from archpin.tasks import Once

#: To one host. Further requests wait for their turn.
_CONNECTIONS = 48
_HEAD_START = 0.05


class Adapter(HTTPAdapter):
    def __init__(self, network: Network) -> None:
        self._context: Once[None, ssl.SSLContext] = Once(lambda _: _tls_context(network))
        self._greeted: dict[str, threading.Event] = {}
        super().__init__(pool_connections=16, pool_maxsize=_CONNECTIONS, pool_block=True)

    def send(self, request: Any, *arguments: Any, **settings: Any) -> requests.Response:
        """Container networks drop simultaneous DNS queries, and each loss stalls a connection for 5 s.

        So the first request to a host goes ahead, and leaves the answer in the network's resolver.
        """
        own = threading.Event()
        first = self._greeted.setdefault(urlsplit(request.url).netloc, own)
        if first is not own:
            first.wait(_HEAD_START)
        try:
            return super().send(request, *arguments, **settings)
        finally:
            first.set()

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify and host["scheme"] == "https":
            return host, {"ssl_context": self._context(None), "cert_reqs": "CERT_REQUIRED"}
        return host, pool

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        if not verify:
            super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]


def _ca_bundle(network: Network) -> str | None:
    return network.cert or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE")


def _tls_context(network: Network) -> ssl.SSLContext:
    bundle = _ca_bundle(network)
    try:
        if bundle:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
        else:
            import truststore

            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(requests.certs.where())  # type: ignore[attr-defined]
        if network.client_cert:
            context.load_cert_chain(network.client_cert)
    except OSError as error:
        names = " or ".join(filter(None, (bundle, network.client_cert)))
        raise UsageError(f"Cannot load the certificates in {names}: {error.strerror}.") from None
    return context
