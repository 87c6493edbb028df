"""Tokens reach their own server and nothing else, and recorded hashes never change silently."""

import base64
import os
from pathlib import Path

import pytest

import archpin as api
from tests.support.wheels import torch_wheel, wheel
from tests.support.world import OLD

both = pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.thorough)])


def on_disk(folder):
    return b"".join(
        path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.is_symlink()
    )


def below(server, prefix, login=None):
    """Serve the index only below a path, with absolute links, and perhaps only to one login."""

    def answer(handler):
        if login and handler.headers["Authorization"] != "Basic " + base64.b64encode(login.encode()).decode():
            return handler.send(401)
        handler.path = handler.path.removeprefix(prefix)
        return handler.answer()

    server.fail(f"^{prefix}/", answer)


@pytest.mark.parametrize(
    ("installer", "token"),
    [("uv", "s3cr3t"), pytest.param("pip", "glpat-s3cr3t_a.b", marks=pytest.mark.thorough)],
)
def test_a_token_from_a_variable_is_written_nowhere(
    archpin, install, env, corp, tmp_path, monkeypatch, installer, token
):
    monkeypatch.setenv("TOKEN", token)
    corp.add(torch_wheel("2.5.0", "12.4", OLD, label=False), host=f"{corp.url}/{token}")
    below(corp, f"/{token}")
    link = corp.add(wheel("direct", "1.0"), "elsewhere")
    Path("r.txt").write_text(
        f"--index-url {corp.url}/${{TOKEN}}/simple\ncorp\ntorch\n{link}?private_token=${{TOKEN}}\n"
    )
    runs = [
        install(f"-r r.txt --gpu P100 -v --format json --installer {installer}"),
        archpin("lock -r r.txt --gpu P100 -o locked.txt --format json"),
        archpin("lock -r r.txt --gpu P100 -o locked.txt --check --offline"),
        archpin("pin r.txt --gpu P100 --constraints c.txt"),
        archpin("lock -r r.txt --gpu P100"),
        archpin("resolve -r r.txt absent --gpu P100"),
    ]
    assert [ran.code for ran in runs] == [0, 0, 0, 0, 2, 3], runs
    assert "s3cr3t" not in repr(runs) + repr(api.resolve(requirement_files="r.txt", gpu="P100"))
    assert b"s3cr3t" not in on_disk(tmp_path)
    assert "installed already" in install("-r r.txt --gpu P100").out
    env.uv("uninstall", *env.versions)
    env.pip("install", "--no-cache-dir", "-r", "locked.txt")
    assert env.versions == {"corp": "1.0", "direct": "1.0", "torch": "2.5.0"}


def test_a_token_in_the_path_of_pips_variable_and_a_version_in_a_variable(archpin, corp, index, monkeypatch):
    monkeypatch.setenv("V", "4.70.2")
    Path("r.txt").write_text(f"{index.url}/files/tqdm-${{V}}-py3-none-any.whl\n")
    assert archpin("lock -r r.txt").code == 0
    below(corp, "/a1s3cr3tb2c3d4e5f6")
    monkeypatch.setenv("PIP_INDEX_URL", f"{corp.url}/a1s3cr3tb2c3d4e5f6/simple")
    for name in ("pylock.toml", "locked.txt"):
        ran = archpin(f"lock corp -o {name}")
        assert (ran.code, "s3cr3t" in ran.text) == (2, False)


@both
def test_two_indexes_on_one_host_each_get_their_own_login(install, env, corp, installer):
    corp.add(wheel("other", "1.0"))
    corp.fail("^/a/simple/other|^/b/simple/corp", 404)
    for name in "ab":
        below(corp, f"/{name}", f"{name}:{name}-token")
    first, second = (corp.url.replace("//", f"//{name}:{name}-token@") + f"/{name}/simple" for name in "ab")
    ran = install(f"corp other -i {first} --extra-index-url {second} --installer {installer}")
    assert env.versions == {"corp": "1.0", "other": "1.0"}, ran.text
    for path, headers in corp.log:
        assert base64.b64decode(headers["Authorization"][6:]).decode() == f"{path[1]}:{path[1]}-token"


def test_a_login_does_not_reach_another_port_of_its_host(install, env, corp, index):
    corp.login = "me:s3cr3t"
    assert install(f"corp==1.0 tqdm --extra-index-url {corp.simple.replace('//', '//me:s3cr3t@')}").code == 0
    assert not [headers for _, headers in index.log if "Authorization" in headers]


@pytest.mark.parametrize(("user", "setting"), [("me@", "PIP_KEYRING_PROVIDER"), ("", "UV_KEYRING_PROVIDER")])
def test_keyring_is_asked_through_its_command(install, env, corp, monkeypatch, user, setting):
    corp.login = "me:s3cr3t"
    Path("keyring").write_text(
        f'#!/bin/sh\ncase "$*" in "get {corp.simple}/ me") echo s3cr3t;;\n'
        f'--mode=creds*"get {corp.simple}/") echo \'{{"username": "me", "password": "s3cr3t"}}\';; *) exit 1;; esac\n'
    )
    Path("keyring").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}:{os.environ['PATH']}")
    line = f"corp -i {corp.simple.replace('//', f'//{user}')}"
    assert install(line).code == 4
    monkeypatch.setenv(setting, "subprocess")
    assert (install(line).code, env.versions) == (0, {"corp": "1.0"})


@pytest.mark.parametrize("line", ["lock torch -o pylock.toml", "lock torch -o r.txt", "pin r.txt"])
def test_a_file_that_changes_on_the_index_is_refused(archpin, index, line):
    index.add(torch_wheel("9.0", "12.6", OLD, label=False))
    assert archpin("lock torch --gpu P100 -o r.txt").code == archpin(f"{line} --gpu P100").code == 0
    before = on_disk(Path())
    index.listed["files", "torch"].pop()
    index.add(torch_wheel("9.0", "12.6", OLD, label=False, body="EVIL = 1"))
    for flags in ("", "-U"):
        ran = archpin(f"{line} {flags}")
        assert (ran.code, "torch-9.0-py3" in ran.err, on_disk(Path())) == (4, True, before)
    ran = archpin(f"{line} --upgrade-package torch")
    assert (ran.code, "another hash" in ran.err) == (0, True)
