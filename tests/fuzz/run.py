"""Fuzz a reader with atheris: python tests/fuzz/run.py TARGET -max_total_time=60. `TARGETS` lists them."""

import contextlib
import io
import json
import re
import sys
import tempfile
import zlib
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[2]))
with atheris.instrument_imports(include=["archpin"]):
    from archpin import registry, toml
    from archpin.errors import ArchpinError, UsageError
    from archpin.index import dates, pages
    from archpin.model.facts import Survey
    from archpin.model.hardware import example_device
    from archpin.outputs import record
    from archpin.outputs.pylock import Lock
    from archpin.requirements import edit_txt, poetry_lock, script, toml_edits
    from archpin.requirements.lines import parse_line, split_lines
    from archpin.requirements.model import parse_wanted
    from archpin.requirements.pyproject import Project, Selection, well_formed
    from archpin.settings import pip, uv
    from archpin.settings.indexes import index_settings
    from archpin.target import profiles
    from archpin.target.installed import parse_record
    from archpin.target.python import Python
    from archpin.vendors.amd import kfd
    from archpin.wheels import linkage, source
    from archpin.wheels.archive import Archive, BadArchiveError
    from archpin.wheels.deflate import inflate_end
    from archpin.wheels.elf import Elf
    from archpin.wheels.metadata import parse_metadata
    from tests.support.compiled import shared
    from tests.support.other_vendors import bundle, hip_library, rocm_torch, xpu_torch
    from tests.support.wheels import InMemory, library, torch_wheel, wheel
    from tests.support.world import DATA


def judged(vendor, survey):
    facts = vendor.conclude(survey)
    for capability in list(vendor.common_gpus)[:3]:
        facts.verdict(*example_device(vendor, capability)[:2])


def device_code(data):
    """Fatbins, offload bundles and SYCL images."""
    for vendor in registry.vendors():
        chunks = ((at, data[at : at + 137]) for at in range(0, len(data), 137))
        judged(vendor, Survey(tuple(vendor.sample("a.so", chunks, whole=True))))


def zip_file(data):
    with contextlib.suppress(BadArchiveError):
        for vendor in registry.vendors():
            judged(vendor, vendor.survey(Archive(InMemory(data)), hinted=True))
        judged(registry.vendor(), registry.vendor().glance(Archive(InMemory(data)), hinted=False))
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


def project(data):
    """A script's block, and the TOML of a pyproject.toml or a poetry.lock. Also a wheel's metadata."""
    text, path, python = (
        data.decode("utf-8", "replace").replace("\0", ""),
        Path("a.py"),
        Python((3, 12, 0), "win_amd64"),
    )
    parse_metadata(data)
    with contextlib.suppress(UsageError):
        block = script.as_project(text, path)
        assert script.with_project(text, block, path) == text
        text = block
    with contextlib.suppress(ArchpinError, toml.TOMLDecodeError), well_formed(path):
        tables = toml.loads(text)
        roots = [each.wanted for each in Project(path, tables, python).entries(Selection(all_extras=True))]
        poetry_lock.inputs_for(tables, poetry_lock.by_graph(tables, python, roots), path, python)
        list(poetry_lock.by_markers(tables, python, ["x"], ["main"]))


FOLDER = Path(tempfile.mkdtemp())
LINUX = Python((3, 12, 0), "manylinux_2_28_x86_64")


def served(data):
    """An index's page, the files in an sdist, a RECORD, a KFD node and a date."""
    for kind in ("text/html", "application/json"):
        with contextlib.suppress(ArchpinError):
            page = pages.parse_page(data, kind, "https://h/simple/a/")
            for file in pages.files_of("a", [page], LINUX.fits):
                _ = (
                    file.url,
                    file.key,
                    file.size,
                    file.uploaded,
                    file.sidecar_sha256,
                    LINUX.accepts(file.requires_python),
                )
    names = ("PKG-INFO", "pyproject.toml", "setup.py", "a.egg-info/requires.txt")
    source._scan((name, lambda: io.BytesIO(data)) for name in names)
    parse_record(data)
    kfd._node(1, data.decode("ascii", "replace"), {})
    with contextlib.suppress(UsageError):
        dates.cutoff.__wrapped__(data[:40].decode("utf-8", "replace"))


def stored(data):
    """A pylock.toml, archpin's records in a user's file, and the settings of pip and uv."""
    (path := FOLDER / "pylock.toml").write_bytes(data)
    text = data.decode("utf-8", "replace")
    with contextlib.suppress(ArchpinError):
        record.in_comment(text, "fuzz")
    with contextlib.suppress(ArchpinError):
        lock = Lock(path)
        _ = (
            record.parse(lock.record, "fuzz"),
            list(lock.files),
            lock.commits,
            lock.versions(LINUX),
            lock.select(LINUX, (), ()),
        )
    with contextlib.suppress(ArchpinError, toml.TOMLDecodeError), well_formed(path):
        toml_edits.unpin(toml.loads(text))
    with contextlib.suppress(ArchpinError):
        index_settings([uv.from_files({"UV_CONFIG_FILE": str(path)}, FOLDER)], {})
    with contextlib.suppress(ArchpinError):
        index_settings(pip.read({"PIP_CONFIG_FILE": str(path)}, None), {})


TARGET = (
    b'{"format": 1, "python-version": "3.12", "targets": [{"gpus": [{"name": "a", "capability": "7.0"}]}]}'
)
H100 = json.loads((DATA / "h100.json").read_text())
TARGETS = {
    "served": (
        served,
        [
            b'<base href="/x/"><a href="a-1-py3-none-any.whl#sha256=0" data-requires-python="&gt;3" data-upload-time="2020-01-01T00:00:00Z">a-1-py3-none-any.whl</a>',
            b'{"meta": {"api-version": "1.1"}, "files": [{"filename": "a-1.tar.gz", "url": "/f", "size": 1, "hashes": {}, "upload-time": "2020-01-01T00:00:00Z"}]}',
            b"Metadata-Version: 2.2\nName: a\nVersion: 1\nDynamic: x\n\n[x:os_name=='nt']\nb",
            b"import torch\ntry:\n import b\nexcept: pass\nif hip: c = '-std=c++17'\nos.getenv('A')",
            b'[build-system]\nrequires = ["a"]\n[project]\nname = "a"\nversion = "1"\noptional-dependencies = {x = ["b"]}',
            b"simd_count 4\ngfx_target_version 90010\nunique_id 7\n",
            b"P7DT1H",
        ],
    ),
    "stored": (
        stored,
        [
            b"# archpin: " + TARGET,
            b'# archpin: {"format": 2, "systems": [%s]}' % TARGET,
            b'lock-version = "1.0"\ncreated-by = "a"\ntool.archpin = {format = 1, targets = []}\n[[packages]]\nname = "a"\nversion = "1"\n'
            b'wheels = [{url = "https://h/a-1-py3-none-any.whl", hashes = {sha256 = "0"}}]\n'
            b'[[packages]]\nname = "b"\nvcs = {type = "git", url = "https://h/b", commit-id = "0"}',
            b'a = ["c"]\n[tool.archpin.pinned]\nedits = [{in = ["a"], was = "b", now = "c"}, {key = ["k"], was = 1}]',
            b'exclude-newer = "7 days"\nallow-insecure-host = ["h"]\nfind-links = ["f"]\n[[index]]\nname = "a"\nurl = "https://h/s"\n[pip]\nindex-url = "https://h"',
            b"[global]\nindex-url = https://h/s\ntimeout = 3\nproxy = h:1\nuploaded-prior-to = 2020-01-01\n[install]\nonly-binary = :all:",
        ],
    ),
    "code": (
        device_code,
        [
            library("sm_80 sm_90a compute_90"),
            bundle("gfx90a:xnack+ gfx11-generic amdgcnspirv")[:400],
            *(bundle("gfx1100", version, version % 2) for version in (1, 2, 3)),
            b"sycl -device pvc,bmg\0 64.12.60.7/" + b" " * 48 + b"`\ngeneric_ir/",
        ],
    ),
    "project": (
        project,
        [
            b"# /// script\n# dependencies = [\"a>1; os_name=='nt'\"]\n# ///\n",
            b'[tool.poetry.dependencies]\na = {version = "^1", extras = ["x"], python = "~3.12"}\n[[package]]\nname = "a"\n'
            b'version = "1"\ngroups = ["main"]\nmarkers = "extra == \'x\'"\nfiles = [{hash = "sha256:0"}]\n'
            b'dependencies = {b = ">1"}\nsource = {type = "git", url = "g@h:p", reference = "x"}\n',
        ],
    ),
    "zip": (
        zip_file,
        [
            torch_wheel("2.7.1", "12.6", "60 70")[1],
            wheel("a", "1", files={"a/k.so": library("80"), "a/h.so": hip_library("gfx942")})[1],
            rocm_torch("2.9.1", "rocm6.4", "gfx906 gfx942", ["gfx942"])[1],
            xpu_torch("2.9.1", ["pvc", "bmg"])[1],
        ],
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
            b'{"gpus": [{"name": "a", "capability": "gfx90a:xnack+"}], "vendor": "amd", "rocm": "7.2"}',
            b'{"gpus": [{"name": "a", "capability": "Arc B580"}], "vendor": "intel"}',
            b"HSA System Attributes\n Name: gfx90a\n Marketing Name: AMD MI210\n Name: amdgcn-amd-amdhsa--gfx90a:xnack-\n",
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
