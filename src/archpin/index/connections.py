"""Opening many connections at once: each host is looked up once, and certificates are loaded once."""

from __future__ import annotations

import contextlib
import os
import socket
import ssl
import threading
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection

from archpin.errors import UsageError
from archpin.index.settings import Network
from archpin.tasks import Once

_CONNECTIONS = 32
_addresses: dict[str, list[str]] = {}
_lookups: dict[str, threading.Lock] = {}


class _Plain(HTTPConnection):
    def _new_conn(self) -> socket.socket:
        """Container networks drop simultaneous DNS queries, and each loss stalls a connection for 5 s."""
        name = self.host
        with _lookups.setdefault(name, threading.Lock()):
            if name not in _addresses:
                try:
                    found = socket.getaddrinfo(name, self.port, type=socket.SOCK_STREAM)
                except socket.gaierror as error:
                    raise urllib3.exceptions.NameResolutionError(name, self, error) from None
                _addresses[name] = list(dict.fromkeys(str(each[4][0]) for each in found))
            *others, last = _addresses[name]
        try:
            for address in others:
                self.host = address
                with contextlib.suppress(urllib3.exceptions.HTTPError):
                    return super()._new_conn()
            self.host = last
            return super()._new_conn()
        except urllib3.exceptions.HTTPError:
            _addresses.pop(name, None)
            raise
        finally:
            self.host = name


class _Secure(_Plain, HTTPSConnection):
    pass


class _PlainPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Plain


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _Secure


class Adapter(HTTPAdapter):
    def __init__(self, network: Network) -> None:
        self._context: Once[None, ssl.SSLContext] = Once(lambda _: _tls_context(network))
        super().__init__(pool_connections=16, pool_maxsize=_CONNECTIONS)

    def init_poolmanager(self, *arguments: Any, **settings: Any) -> None:
        super().init_poolmanager(*arguments, **settings)
        self.poolmanager.pool_classes_by_scheme = {"http": _PlainPool, "https": _SecurePool}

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
