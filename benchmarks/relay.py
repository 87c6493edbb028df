"""A loopback index in front of PyPI that delays every answer, as a real network does.

It keeps what it has fetched, so after one warm-up run the delay is all that it adds.
"""

import sys
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urljoin, urlsplit

import requests

from archpin.index.settings import pypi

PASSED_ON = ("Content-Type", "Content-Range", "Content-Length")
HOSTS = {urlsplit(pypi()).netloc}
session = requests.Session()


def upstream(path):
    """Files are under /to/HOST/, for the hosts that PyPI's own pages have named."""
    if not path.startswith("/to/"):
        return urljoin(pypi(), path)
    return f"https://{path[4:]}" if path.split("/")[2] in HOSTS else None


@cache
def fetch(method, path, accept, wanted):
    if not (url := upstream(path)):
        return 404, {"Content-Length": "0"}, b""
    headers = {"Accept": accept, "Accept-Encoding": "identity", "Range": wanted}
    answer = session.request(method, url, headers=headers, timeout=180)
    body, passed = (
        answer.content,
        {name: answer.headers[name] for name in PASSED_ON if name in answer.headers},
    )
    if "json" in passed.get("Content-Type", ""):
        for host in {urlsplit(file["url"]).netloc for file in answer.json()["files"]}:
            HOSTS.add(host)
            body = body.replace(f'"https://{host}/'.encode(), f'"/to/{host}/'.encode())
    if method == "GET":
        passed["Content-Length"] = str(len(body))
    return answer.status_code, passed, body


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        time.sleep(float(sys.argv[1]))
        status, headers, body = fetch(self.command, self.path, self.headers["Accept"], self.headers["Range"])
        self.send_response(status)
        for name, value in {**headers, "Accept-Ranges": "bytes"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Clients hang up on reads that they no longer need."""


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}/simple", flush=True)
    server.serve_forever()
