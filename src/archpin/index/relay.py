"""A loopback index that gives a build's pip or uv exactly the files that archpin would consider.

A build fetches its own requirements. pip cannot tie a package to an index or stop at the first that has it,
and neither tool can be given two logins for one host, or a token, without writing it down.
"""

from __future__ import annotations

import html
import os
import shutil
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name

from archpin.errors import ArchpinError
from archpin.index.client import Client
from archpin.index.finder import Finder
from archpin.index.pages import File


class Relay(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, finder: Finder, client: Client, allows: Callable[..., bool]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.finder, self.client, self._allows = finder, client, allows
        self.files: dict[str, File] = {}
        #: What went wrong, which the child would report only as a status.
        self.errors: list[ArchpinError] = []
        # Other users of this machine can reach the port, and cannot guess the path.
        self.root = f"/{os.urandom(16).hex()}/"
        self.url = f"http://127.0.0.1:{self.server_port}{self.root}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def page(self, project: str) -> bytes:
        project = canonicalize_name(project)
        listed = self.finder.files(project, lambda tags: True, frameworks=False)
        files = [file for file in listed if self._allows(project, is_wheel=file.is_wheel)]
        best = min((file.tier for file in files), default=0)
        links = []
        for file in (file for file in files if file.tier == best):
            self.files.setdefault(file.filename, file)
            attributes = (
                f' data-requires-python="{html.escape(file.requires_python)}"' + " data-yanked" * file.yanked
            )
            links.append(f'<a href="{quote(file.filename)}"{attributes}>{file.filename}</a>\n')
        return ("<!DOCTYPE html>\n" + "".join(links)).encode()


class _Handler(BaseHTTPRequestHandler):
    server: Relay

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def do_GET(self) -> None:
        relay = self.server
        project, _, name = unquote(self.path.removeprefix(relay.root)).partition("/")
        try:
            if not self.path.startswith(relay.root) or (name and name not in relay.files):
                self.send_error(404)
            elif name:
                path = relay.client.download(relay.files[name]).path
                self._start("application/octet-stream", path.stat().st_size)
                with path.open("rb") as stream:
                    shutil.copyfileobj(stream, self.wfile) if self.command == "GET" else None
            else:
                page = relay.page(project)
                self._start("text/html", len(page))
                self.wfile.write(page)
        except ArchpinError as error:
            relay.errors.append(error)
            self.send_error(424)
        except ConnectionError:
            pass

    do_HEAD = do_GET

    def _start(self, kind: str, size: int) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(size))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
