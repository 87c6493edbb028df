"""A loopback stand-in for a package index, the PyTorch index and the JAX page, which can misbehave."""

import base64
import contextlib
import hashlib
import html
import io
import json
import re
import threading
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

DENIED = b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>"


def project_of(filename):
    stem = filename.partition("-")[0] if filename.endswith(".whl") else filename.rpartition("-")[0]
    return re.sub(r"[_.]+", "-", stem).lower()


class Index(ThreadingHTTPServer):
    """Serves /simple/ as PyPI does, /whl/ as the PyTorch index does, and /jax/releases.html."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, base=None, context=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if context else ''}://127.0.0.1:{self.server_port}"
        self.simple, self.torch, self.jax = (
            f"{self.url}/{path}" for path in ("simple", "whl", "jax/releases.html")
        )
        self.files = dict(base.files) if base else {}
        self.listed = defaultdict(
            list, {key: list(rows) for key, rows in base.listed.items()} if base else {}
        )
        self.json = self.ranges = self.sidecars = self.hashes = True
        self.login = None
        #: A fault is called with the handler, and gives True if it has answered.
        self.faults = []
        self.log = []
        self.sent = 0
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def add(self, built, folder="files", **attributes):
        """Publish on the default index, or with a `folder` such as whl/cu126 or jax/cuda12, on another."""
        filename, data = built
        path = f"/{folder}/{filename}"
        self.files[path] = data
        area = folder.partition("/")[0]
        entry = {"path": path, "sha256": hashlib.sha256(data).hexdigest(), "size": len(data), **attributes}
        self.listed[area, "" if area == "jax" else project_of(filename)].append(entry)
        return self.url + quote(path)

    def fail(self, pattern, action, times=None):
        """Answer matching paths with `action`: a status, or a function of the handler."""
        left = [times]

        def fault(handler):
            if not re.search(pattern, handler.path) or left[0] == 0:
                return False
            left[0] = left[0] and left[0] - 1
            return (action(handler) if callable(action) else handler.send(action)) is not False

        self.faults.append(fault)

    def requests(self, pattern):
        return [entry for entry in self.log if re.search(pattern, entry[0])]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def send(self, status, body=b"", kind="application/octet-stream", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(body)
            with contextlib.suppress(OSError):
                self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        index = self.server
        index.log.append((self.path, self.headers))
        if (
            index.login
            and self.headers["Authorization"] != "Basic " + base64.b64encode(index.login.encode()).decode()
        ):
            self.send(401, WWW_Authenticate='Basic realm="index"')
        elif not any(fault(self) for fault in index.faults):
            self.answer()

    def answer(self):
        index = self.server
        raw = re.sub(r"^https?://[^/]+", "", self.path).partition("?")[
            0
        ]  # It also acts as a proxy for itself.
        path, bucket = unquote(raw), raw.startswith("/whl")
        if bucket and "+" in raw:
            return self.send(403, DENIED, "application/xml")
        if path in index.files:
            return self.file(index.files[path])
        if index.sidecars and path.removesuffix(".metadata") in index.files:
            with zipfile.ZipFile(io.BytesIO(index.files[path.removesuffix(".metadata")])) as archive:
                return self.send(
                    200, archive.read(next(name for name in archive.namelist() if name.endswith("/METADATA")))
                )
        if path == "/jax/releases.html":
            links = (
                f'<a href="{index.url}{row["path"]}">{row["path"][5:]}</a><br>'
                for row in index.listed["jax", ""]
            )
            return self.send(200, "\n".join(["<html><body>", *links, "</body></html>"]).encode(), "text/html")
        area, *variant, project = ["", *path.strip("/").split("/")][1 if "/" in path.strip("/") else 0 :]
        rows = index.listed.get(("whl" if bucket else "files" if area == "simple" else None, project), [])
        folder = "/".join(["/whl", *variant, ""])
        rows = [
            row
            for row in rows
            if not bucket
            or (row["path"].startswith(folder) and ("nightly" in row["path"]) == ("nightly" in folder))
        ]
        if not rows:
            return self.send(403, DENIED, "application/xml") if bucket else self.send(404)
        return self.page(
            project, rows, as_json=index.json and not bucket and "json" in self.headers.get("Accept", "")
        )

    def page(self, project, rows, as_json):
        index = self.server
        if as_json:
            files = [
                {
                    "filename": row["path"].rpartition("/")[2],
                    "url": row.get("host", "../..") + quote(row["path"]),
                    "hashes": {"sha256": row["sha256"]} if index.hashes else {},
                    "size": row["size"],
                    "core-metadata": index.sidecars and row["path"].endswith(".whl"),
                    "yanked": row.get("yanked", False),
                    "requires-python": row.get("python"),
                    **({"upload-time": row["time"]} if "time" in row else {}),
                }
                for row in rows
            ]
            body = json.dumps({"meta": {"api-version": "1.0"}, "name": project, "files": files}).encode()
        else:
            links = (
                f'<a href="{row.get("host", "")}{quote(row["path"])}{"#sha256=" + row["sha256"] if index.hashes else ""}"'
                + (f' data-requires-python="{html.escape(row["python"])}"' if "python" in row else "")
                + (f' data-upload-time="{row["time"]}"' if "time" in row else "")
                + (' data-yanked=""' if row.get("yanked") else "")
                + (' data-core-metadata="true"' if index.sidecars and row["path"].endswith(".whl") else "")
                + f">{row['path'].rpartition('/')[2]}</a><br/>"
                for row in rows
            )
            body = "\n".join(
                [f"<!DOCTYPE html><html><body><h1>Links for {project}</h1>", *links, "</body></html>"]
            ).encode()
        etag = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
        if self.headers["If-None-Match"] == etag:
            return self.send(304, ETag=etag)
        return self.send(
            200, body, "application/vnd.pypi.simple.v1+json" if as_json else "text/html", ETag=etag
        )

    def file(self, data):
        headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"', "Cache_Control": "max-age=3600"}
        match = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not match or not self.server.ranges:
            return self.send(
                200, data, **headers, **({"Accept_Ranges": "bytes"} if self.server.ranges else {})
            )
        first = int(match[1]) if match[1] else max(0, len(data) - int(match[2]))
        last = min(int(match[2]), len(data) - 1) if match[1] and match[2] else len(data) - 1
        return self.send(
            206, data[first : last + 1], Content_Range=f"bytes {first}-{last}/{len(data)}", **headers
        )
