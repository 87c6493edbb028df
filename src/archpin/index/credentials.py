"""Which user name and password go to which address."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import subprocess
import threading
from collections.abc import Iterable
from urllib.parse import urlsplit

from archpin.index import urls

Login = tuple[str, str]


class Credentials:
    """As in pip, an address gets the login of the URL on its own origin that shares most of its path."""

    def __init__(self, *, use_keyring: bool) -> None:
        self._use_keyring = use_keyring
        #: By URL without credentials.
        self.logins: dict[str, Login] = {}
        self._indexes: list[str] = []
        self._asked: set[str] = set()
        self._lock = threading.Lock()

    def remember(self, given: Iterable[str]) -> None:
        for url in given:
            self._indexes.append(urls.address(url))
            if login := urls.credentials(url):
                self.logins.setdefault(urls.address(url), login)

    def for_url(self, url: str, netrc: Login | None = None) -> Login | None:
        nearest = _nearest(url, list(self.logins))
        login = urls.credentials(url) or (self.logins[nearest] if nearest else None)
        if login and not login[1]:  # A lone name may be a token, or a user whose password is kept elsewhere.
            found = self.logins.get(_nearest(url, list(self._asked)) or "")
            return next((each for each in (found, netrc) if each and each[0] == login[0]), login)
        return login or netrc

    def ask_keyring(self, url: str, tried: Login | None) -> bool:
        """After a refusal, ask the `keyring` command, as pip and uv do.

        Gives whether there is a new login to try.
        """
        if not self._use_keyring or (tried and tried[1]):
            return False
        index = _nearest(url, self._indexes) or urls.address(url)
        with self._lock:
            if index not in self._asked:
                self._asked.add(index)
                services = (index.rstrip("/") + "/", index.rstrip("/"), urlsplit(index).netloc)
                if login := next(
                    filter(None, (_keyring(each, tried and tried[0]) for each in services)), None
                ):
                    self.logins[index] = login
        return self.for_url(url) not in (None, tried)


def _nearest(url: str, known: list[str]) -> str | None:
    same_origin = [each for each in known if urls.origin(each) == urls.origin(url)]
    path = urlsplit(url).path.split("/")

    def shared(other: str) -> int:
        pairs = zip(path, urlsplit(other).path.split("/"), strict=False)
        return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))

    return max(same_origin, key=shared, default=None)


def _keyring(service: str, user: str | None) -> Login | None:
    arguments = ["get", service, user] if user else ["--mode=creds", "--output=json", "get", service]
    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError):
        done = subprocess.run(
            ["keyring", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, "PYTHONIOENCODING": "utf-8"},
            timeout=120,
            check=True,
        )
        found = (
            {"username": user, "password": done.stdout.rstrip("\r\n")} if user else json.loads(done.stdout)
        )
        return (found["username"], found["password"]) if found["password"] else None
    return None
