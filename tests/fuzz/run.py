"""Fuzz a reader with atheris: python tests/fuzz/run.py fatbin|zip|elf|deflate|requirements|profile -max_total_time=60"""

import contextlib
import json
import re
import sys
import tempfile
import zlib
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[2]))
with atheris.instrument_imports(include=["archpin"]):
    from archpin.errors import UsageError
    from archpin.requirements import edit_txt
    from archpin.requirements.lines import parse_line, split_lines
    from archpin.requirements.model import parse_wanted
    from archpin.target import profiles
    from archpin.vendors.nvidia import baseline, scan
    from archpin.wheels import linkage
    from archpin.wheels.archive import Archive, BadArchiveError
    from archpin.wheels.deflate import inflate_end
    from archpin.wheels.elf import Elf
    from tests.support.compiled import shared
    from tests.support.wheels import InMemory, library, torch_wheel, wheel
    from tests.support.world import DATA


def fatbin(data):
    chunks = ((at, data[at : at + 37]) for at in range(0, len(data), 37))
    _ = baseline.conclude(scan.Survey((scan.sample("a.so", chunks)[0],))).targets


def zip_file(data):
    with contextlib.suppress(BadArchiveError):
        baseline.conclude(scan.survey(Archive(InMemory(data)), hinted=True))
        linkage.read_linkage(Archive(InMemory(data)))


def elf(data):
    found = Elf(lambda start, length: data[start : start + length] if start + length <= len(data) else b"")
    _ = (
        found.sections,
        found.loading,
        found.has_executable_stack,
        list(found.symbols(re.compile(b""), defined=False)),
    )


def deflate(data):
    if end := inflate_end(data):
        end.exact(10, 10)


def requirements(data):
    text = data.decode("utf-8", "surrogateescape").replace("\0", "")
    edit_txt.unpin(text)
    lines = list(split_lines(text))
    assert "".join(line.raw + line.end for line in lines) == text
    for line in lines:
        with contextlib.suppress(UsageError):
            requirement, options = parse_line(line, "fuzz")
            str(parse_wanted(dict(options).get("editable") or requirement))


def profile(data):
    with contextlib.suppress(UsageError):
        for machine in profiles.parse(
            data.decode("utf-8", "surrogateescape").replace("\0", ""), "fuzz", "node"
        ):
            str(machine), machine.driver.level


H100 = json.loads((DATA / "h100.json").read_text())
TARGETS = {
    "fatbin": (fatbin, [library("sm_80 sm_90a compute_90")]),
    "zip": (
        zip_file,
        [torch_wheel("2.7.1", "12.6", "60 70")[1], wheel("a", "1", files={"a/k.so": library("80")})[1]],
    ),
    "elf": (elf, [shared("liba.so", uses=("f",), links=("libb.so",), flags=("-Wl,-rpath,$ORIGIN",))]),
    "deflate": (deflate, [zlib.compress(Path(__file__).read_bytes())[2:-4]]),
    "requirements": (
        requirements,
        [
            b"-r a.txt\ntorch[x]>=2 ; os_name=='nt' \\\n --hash=sha256:0 # c\n-e git+https://h/p@v#egg=a\nb @ file:///c.whl"
        ],
    ),
    "profile": (
        profile,
        [
            *(text.encode() for key, text in H100.items() if "smi" in key),
            b'{"gpus": [{"name": "a", "capability": "7.0"}], "driver": "535", "cuda": "12.2"}',
        ],
    ),
}

if __name__ == "__main__":
    function, seeds = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], function)
        atheris.Fuzz()
