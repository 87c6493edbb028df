"""A misbehaving network, disk or input ends in the right plan or in a clear error. See docs/configuration.md."""

import errno
import gzip
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from archpin import limits
from tests.support.running import ARCHPIN, Ran, spawn
from tests.support.server import Index
from tests.support.wheels import library, wheel

ASK = "torch --gpu P100 --retries 1 --timeout 0.3"
PAGE, WHEEL, SIDECAR = r"^/simple/torch/", r"/torch-2\.7\.1-.*\.whl$", r"\.metadata$"


def cut(handler):
    handler.send_response(200 if "Range" not in handler.headers else 206)
    handler.send_header("Content-Length", "5000")
    handler.end_headers()
    handler.wfile.write(b"{")
    handler.close_connection = True


def stall(handler):
    handler.server.stopping.wait(10)


def drip(handler, burst=0):
    handler.send_response(200)
    handler.send_header("Content-Length", str(burst + 5_000_000))
    handler.end_headers()
    handler.wfile.write(b" " * burst)
    while not handler.server.stopping.wait(0.05):
        handler.wfile.write(b" ")


def portal(handler):
    handler.send(200, b"<html><body>Welcome! <a href='/login#top'>Sign in</a></body></html>", "text/html")


def wrong_range(handler):
    return "Range" in handler.headers and handler.send(206, b"x" * 10, Content_Range="bytes 5-14/99999")


def no_range(handler):
    return "Range" in handler.headers and handler.send(416)


def slow_down(seconds):
    return lambda handler: handler.send(429, Retry_After=seconds)


@pytest.mark.parametrize(
    ("where", "fault", "times"),
    [
        (PAGE, slow_down(1), 1),
        (PAGE, 503, 1),
        (PAGE, cut, 1),
        (PAGE, stall, 1),
        (WHEEL, 500, 1),
        (WHEEL, cut, 1),
        (WHEEL, wrong_range, None),
        (WHEEL, no_range, None),
        (SIDECAR, 404, None),
        (SIDECAR, portal, None),
    ],
)
@pytest.mark.thorough
def test_a_fault_that_can_be_got_round_gives_the_right_plan(resolve, index, where, fault, times):
    index.fail(where, fault, times)
    assert resolve(ASK).versions["torch"] == "2.7.1"


@pytest.mark.parametrize(
    ("where", "fault", "says"),
    [
        (PAGE, slow_down(3600), "retry after 3600 s"),
        (PAGE, 502, "HTTP 502"),
        (PAGE, 401, "credentials"),
        (PAGE, 403, "credentials"),
        (PAGE, stall, "no answer"),
        (PAGE, drip, "stalled"),
        (PAGE, cut, "cut"),
        (PAGE, portal, "captive portal"),
        (PAGE, lambda handler: handler.send(200, b'{"files": [1]}', "application/json"), "list of packages"),
        (PAGE, lambda handler: handler.send(302, Location=handler.path), "too many redirects"),
        (WHEEL, 403, "HTTP 403"),
        (WHEEL, 404, "HTTP 404"),
        (WHEEL, portal, "wrong hash"),
    ],
)
@pytest.mark.thorough
def test_a_lasting_fault_is_exit_4_and_poisons_nothing(resolve, index, where, fault, says):
    index.fail(where, fault)
    ran = resolve(ASK)
    assert ran.code == 4
    assert says in ran.err
    index.faults.clear()
    assert resolve(ASK).versions["torch"] == "2.7.1"


def test_a_fast_transfer_that_turns_into_a_drip_ends(resolve, index, monkeypatch):
    monkeypatch.setattr("archpin.index.http._SLOWEST_BYTES_PER_SECOND", 2 * limits.MIB)
    index.fail(PAGE, lambda handler: drip(handler, burst=3 * limits.MIB))
    ran = resolve("torch --gpu P100 --retries 0")
    assert ran.code == 4
    assert "cut" in ran.err


def test_on_the_pytorch_index_403_means_absent_only_for_a_project_page(resolve, vendors):
    assert not resolve("torch --gpu H100").json["notes"]  # It has no page for triton.
    vendors.fail(r"cu126/torch-2\.14\.1", 403)
    assert resolve(ASK).code == 4
    vendors.fail("^/whl/torch/", 403)
    assert "A newer or better build may be there" in resolve(ASK).err


def test_a_file_that_changes_between_reads(resolve, index):
    path = (
        "/"
        + index.add(wheel("big-cuda", "1.0", files={"k.so": library("60") + os.urandom(400_000)})).split(
            "/", 3
        )[3]
    )
    original = index.files[path]

    def change(handler):
        handler.answer()
        index.files[path] = original[:-1] + b"!"

    index.fail(r"big_cuda.*whl$", change, times=1)
    assert "changed while it was being read" in resolve("big-cuda --gpu P100").err
    index.files[path] = original
    assert resolve("big-cuda --gpu P100").json["packages"][0]["verdict"] == "runs"


def test_a_bare_mirror_works_and_its_downloads_are_reused(install, env, index):
    index.json = index.ranges = index.sidecars = False
    assert install("torch==2.7.1 --gpu P100").code == 0
    assert env.versions["torch"] == "2.7.1"
    assert len([headers for _, headers in index.requests(WHEEL) if "Range" not in headers]) == 1


def test_offline_works_from_a_warm_cache(resolve, install, env, vendors):
    assert "not in the cache" in resolve(f"{ASK} --offline").err
    planned = install(f"{ASK} --format json").versions
    env.uv("uninstall", *planned)
    vendors.log.clear()
    assert install(f"{ASK} --offline").code == 0
    assert (env.versions, vendors.log) == (planned, [])


def test_a_corrupt_or_unwritable_cache_costs_only_time(resolve, tmp_path):
    expected = resolve(ASK).json
    for at, path in enumerate(path for path in (tmp_path / "cache").rglob("*") if path.is_file()):
        path.write_bytes(path.read_bytes().replace(b"sm_75", b"sm_60")[: None if at % 2 else -5])
    assert resolve(ASK).json == expected
    Path("not-a-folder").touch()
    assert resolve(f"{ASK} --cache-dir not-a-folder").json == expected


def test_a_full_disk(archpin, resolve, monkeypatch):
    archpin("lock torch --gpu V100")
    before, real = Path("pylock.toml").read_text(), Path.open

    def full(path, mode="r", *arguments, **settings):
        if "w" in mode:
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        return real(path, mode, *arguments, **settings)

    monkeypatch.setattr(Path, "open", full)
    assert resolve(ASK).versions["torch"] == "2.7.1"
    ran = archpin("lock torch --gpu P100")
    assert (ran.code, "No space left" in ran.err) == (1, True)
    assert Path("pylock.toml").read_text() == before


@pytest.mark.thorough
def test_eight_processes_share_a_cache():
    command = [*ARCHPIN, "resolve", "torch", "--gpu", "P100", "--format", "json"]
    children = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        for _ in range(8)
    ]
    outputs = {child.communicate()[0] for child in children}
    assert [Ran(0, output, "").versions["torch"] for output in outputs] == ["2.7.1"]


def capped(line):
    program = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (600 << 20,) * 2); from archpin.cli.main import run; run()"
    return spawn(sys.executable, "-c", program, *line.split())


def test_a_page_and_a_member_that_inflate_without_end(index):
    bomb = gzip.compress(b" " * (limits.PAGE_BYTES + 1), 1)
    index.fail(
        "^/simple/bomb/", lambda handler: handler.send(200, bomb, "text/html", Content_Encoding="gzip")
    )
    assert "over the limit of 64 MiB" in capped("resolve bomb").err
    with zipfile.ZipFile("huge-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("huge-1.dist-info/METADATA", bytes(limits.METADATA_BYTES + 1))
    assert "over the limit of 16 MiB" in capped("resolve ./huge-1-py3-none-any.whl").err


@pytest.mark.parametrize(("limit", "value"), [("ZIP_DIRECTORY_BYTES", 50), ("INFLATED_BYTES", 5)])
def test_zip_limits(resolve, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    ran = resolve(ASK)
    assert (ran.code, "the limit of" in ran.err) == (4, True)


def test_include_and_round_limits(resolve, index, monkeypatch):
    Path("loop.txt").write_text("-r loop.txt")
    assert "includes itself" in resolve("-r loop.txt").err
    for depth in range(40):
        Path(f"{depth}.txt").write_text(f"-r {depth + 1}.txt")
    assert "limit of 32 includes" in resolve("-r 0.txt").err
    for version in "2345":
        index.add(wheel("picky", version, ["missing"]))
    index.add(wheel("picky", "1"))
    monkeypatch.setattr(limits, "RESOLVER_ROUNDS", 2)
    ran = resolve("picky")
    assert (ran.code, "limit of 2 rounds" in ran.err, "Nothing fits" in ran.err) == (1, True, False)


def test_names_from_an_index_stay_names(resolve, index, tmp_path):
    names = [
        "../../evil-1.0-py3-none-any.whl",
        "evil-2.0-py3-none-any/../../x.whl",
        "evil-3.0-py3-none-any.whl\n--no-index",
    ]
    page = {
        "files": [{"filename": name, "url": "/files/x", "hashes": {"sha256": "../../x"}} for name in names]
    }
    index.fail(
        "^/simple/evil/", lambda handler: handler.send(200, json.dumps(page).encode(), "application/json")
    )
    assert "evil was not found" in resolve("evil").err
    page["files"] = [{"filename": "evil-1.0-py3-none-any.whl", "url": "file:///etc/passwd"}]
    assert "not a web address" in resolve("evil").err
    index.add(wheel("sly", "1.0", ["--index-url=http://127.0.0.1:1", "-e ."]))
    assert "is not valid" in resolve("sly").err


def test_nothing_in_a_wheel_runs_during_resolution(resolve, index):
    boom = "open('ran', 'w')\n"
    index.add(
        wheel(
            "eager-cuda",
            "1.0",
            files={"eager/version.py": boom + "cuda = '12.6'", "eager/k.so": library("60"), "a.pth": boom},
        )
    )
    assert resolve("eager-cuda --gpu P100").code == 0
    assert not Path("ran").exists()


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_credentials_go_to_their_own_host_and_nowhere_else(
    archpin, install, env, index, published, tmp_path, monkeypatch, installer
):
    other, commands, real = Index(published), [], subprocess.Popen.__init__
    monkeypatch.setattr(
        subprocess.Popen,
        "__init__",
        lambda self, command, **more: commands.append(command) or real(self, command, **more),
    )
    index.login = "me:s3cr3t/+ x"
    index.fail(
        r"/sympy-",
        lambda handler: handler.send(
            302, Location=other.url.replace("127.0.0.1", "localhost") + handler.path
        ),
    )
    secret = index.url.replace("://", "://me:s3cr3t%2F%2B%20x@")
    options = f"--gpu P100 -i {secret}/simple --torch-index {secret}/whl -v"
    Path("r.txt").write_text("torch\n")
    runs = [
        install(f"torch {options} --installer {installer} --format json"),
        archpin(f"lock torch {options}"),
        archpin(f"lock torch {options} -o l.txt"),
        archpin(f"pin r.txt {options}"),
    ]
    assert [ran.code for ran in runs] == [0] * 4, runs
    runs += [archpin(f"resolve nothing {options}"), archpin(f"resolve torch -i {secret.replace('%2F', '/')}")]
    other.stop()
    assert env.versions["torch"] == "2.14.1+cu126"
    stored = b"".join(
        path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()
    )
    assert "s3cr3t" not in repr(runs) + repr(commands) + stored.decode("latin-1")
    assert other.log
    assert not [headers for _, headers in other.log if "Authorization" in headers]


def test_a_damaged_local_wheel_is_bad_input_and_a_rare_compression_is_read(archpin):
    name, data = wheel("odd-cuda", "1.0", files={"odd/k.so": library("60")})
    Path(name).write_bytes(data[:-40])
    assert archpin(f"inspect {name}").code == 2
    for method in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(name, "w", method) as archive:
            for member in source.namelist():
                archive.writestr(member, source.read(member))
        assert archpin(f"inspect {name} --format json --no-cache").json["targets"] == ["sm_60"]


@pytest.mark.parametrize("redirection", [">&-", "--format json > /dev/full"])
def test_an_output_that_cannot_be_written(redirection):
    ran = spawn("sh", "-c", f'"$@" resolve tqdm {redirection}', "sh", *ARCHPIN)
    assert (ran.code, ran.err.startswith("error: "), "Traceback" in ran.err) == (1, True, False)


def test_a_malformed_redirect_or_password(resolve, index):
    index.fail(PAGE, lambda handler: handler.send(302, Location="http://[oops/"))
    assert "not a valid URL" in resolve(ASK).err
    url = index.url.replace("//", "//me:s3c/r3t@") + "/r.txt"
    Path("r.txt").write_text(f"-r {url}\n")
    for ran in (resolve(f"-r {url}"), resolve("-r r.txt")):
        assert (ran.code, "s3c" in ran.text, "r3t" in ran.text) == (2, False, False)


def test_writing_keeps_a_files_owner_and_kind(archpin):
    os.mkfifo("pipe")
    with subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE) as reader:
        assert archpin("detect -o pipe").code == 0
        assert (b"gpus" in reader.stdout.read(), Path("pipe").is_fifo()) == (True, True)
    for name in ("own.txt", "linked.txt"):
        Path(name).write_text("torch\n")
    os.link("linked.txt", "twin.txt")
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    os.chown("own.txt", owner, -1)
    Path("own.txt").chmod(0o640)
    assert archpin("pin own.txt linked.txt --gpu P100").code == 0
    assert (Path("own.txt").stat().st_uid, Path("own.txt").stat().st_mode & 0o777) == (owner, 0o640)
    assert Path("twin.txt").read_text() == Path("own.txt").read_text() != "torch\n"


@pytest.mark.parametrize(
    "text", ["# pip needs --hash here\ntqdm\n", f"numpy\ntqdm==1 --hash=sha256:{'0' * 64}\n"]
)
def test_lock_overwrites_only_a_lock(archpin, text):
    Path("mine.txt").write_text(text)
    assert (archpin("lock tqdm -o mine.txt").code, Path("mine.txt").read_text()) == (2, text)


def test_a_path_in_a_wheels_metadata_is_not_built(resolve, index):
    Path("setup.py").write_text("open(__file__ + '.ran', 'w')")
    index.add(wheel("odd", "1.0"))
    index.add(wheel("odd", "2.0", ["."]))
    assert resolve("odd --gpu none").versions == {"odd": "1.0"}
    assert not Path("setup.py.ran").exists()


def test_a_long_wait_shows_progress_in_a_log(archpin, index, monkeypatch):
    monkeypatch.setattr("archpin.cli.terminal._FIRST_SILENCE", 0.05)
    index.fail("/simple/tqdm/", lambda handler: index.stopping.wait(0.4))
    assert "Resolving... (0 s)" in archpin("resolve tqdm --no-cache").err
    assert archpin("resolve tqdm --no-cache -q").err == ""
