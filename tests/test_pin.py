"""Rewriting users' files. The samples are shaped like those of well-known projects."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archpin import toml
from archpin.errors import UsageError
from archpin.requirements import edit_txt, toml_edits
from archpin.requirements.lines import parse_line, split_lines
from tests.support.running import UV, Venv, succeed
from tests.support.wheels import source_files, wheel

COMFY = "torchsde\ntorch\ntorchvision  # images\ntorchaudio\n\n# non-essential\nnumpy>=1.25\n"
KOHYA = """\
--extra-index-url {torch}/cu128  # torch
torch==2.7.1+cu128 ; sys_platform == "linux"
Torchvision == 0.22.1+cu128
onnxruntime-gpu>=1.19
torch==2.6.0 ; sys_platform == "darwin"
-r common.txt
"""
WHISPERX = """\
[project]
name = "whisper-like"
version = "1.0"
requires-python = ">=3.10"
dependencies = [
    "tqdm",  # progress
    'torch~=2.7.0',
    "torchaudio~=2.7.0",
    "torchvision~=0.22.0",
    "triton>=3.3.0; sys_platform == 'linux' and platform_machine == 'x86_64'",
]

[tool.uv]
override-dependencies = ["numpy>=1.26"]

[tool.uv.sources]
torch = [
  {{ index = "pytorch-cpu", marker = "sys_platform == 'darwin'" }},
  {{ index = "pytorch", marker = "sys_platform == 'linux'" }},
]
torchaudio = {{ index = "pytorch" }}

[[tool.uv.index]]
name = "pytorch"
url = "{torch}/cu128"

[[tool.uv.index]]
name = "pytorch-cpu"
url = "{torch}/cpu"
explicit = true

# The end
[tool.other]
key = 1
"""
ALPHAFOLD3 = """\
[project]
name = "fold-like"
version = "3.0"
dependencies = ["jax==0.12.1", "jax[cuda13]==0.12.1; sys_platform == 'linux'", "tqdm"]
"""
OPENPI = """\
[project]
name = "pi-like"
version = "0.1"
dependencies = [
    "jax[cuda12]==0.5.3",
    "torch==2.7.1",
    "pi-client",
]

[tool.uv.sources]
pi-client = {{ workspace = true }}

[tool.uv.workspace]
members = ["packages/*"]
"""
NANOCHAT = """\
[project]
name = "chat-like"
version = "0.1"
dependencies = ["torch==2.10.0"]

[project.optional-dependencies]
cpu = ["torch==2.10.0"]
gpu = ["torch==2.10.0"]

[tool.uv]
conflicts = [[{{ extra = "cpu" }}, {{ extra = "gpu" }}]]

[tool.uv.sources]
torch = [{{ index = "pytorch-cpu", extra = "cpu" }}, {{ index = "pytorch-cu128", extra = "gpu" }}]

[[tool.uv.index]]
name = "pytorch-cpu"
url = "{torch}/cpu"
explicit = true

[[tool.uv.index]]
name = "pytorch-cu128"
url = "{torch}/cu128"
explicit = true
"""
TRANSITIVE = '[project]\nname = "app"\nversion = "1"\ndependencies = ["sentence-transformers", "jax"]\n'


def write(index, name, text):
    Path(name).write_text(text.format(torch=index.torch))
    Path("common.txt").write_text("tqdm\ntorch>=2\n")
    Path("packages/client").mkdir(parents=True, exist_ok=True)
    for path, content in source_files("pi-client", "1.0").items():
        project = '[project]\nname = "pi-client"\nversion = "1.0"\n' * (path == "pyproject.toml")
        Path("packages/client", path).write_text(content + project)
    return Path(name).read_text()


def expect(versions, expected):
    wanted = dict(word.split("=") for word in expected.split())
    assert {name: versions.get(name) for name in wanted} == wanted


def pin_twice(archpin, name, gpu):
    ran = archpin(f"pin {name} --gpu {gpu}")
    assert ran.code == 0, ran.text
    first = Path(name).read_bytes()
    assert archpin(f"pin {name} --check").code == 0
    assert archpin(f"pin {name} --gpu {gpu}").code == 0
    assert Path(name).read_bytes() == first


@pytest.mark.parametrize(
    ("text", "tool", "old", "new"),
    [
        (
            COMFY,
            "pip",
            "torch=2.10.0+cu126 torchvision=0.25.0+cu126 torchaudio=2.10.0+cu126",
            "torch=2.14.1 torchvision=0.29.2 torchaudio=2.11.0",
        ),
        (KOHYA, "uv", "torch=2.7.1 torchvision=0.22.1 onnxruntime-gpu=1.26.0", None),
        (
            KOHYA.replace("onnxruntime-gpu>=1.19\n", ""),
            "uv",
            "torch=2.7.1",
            "torch=2.7.1+cu128 torchvision=0.22.1+cu128",
        ),
        (
            "sentence-transformers\njax[cuda13]",
            "uv",
            "torch=2.14.1+cu126 nvidia-cudnn-cu12=9.10.2.21 jax=0.12.1",
            "torch=2.16.0 jax-cuda13-plugin=0.12.2",
        ),
    ],
)
@pytest.mark.thorough
def test_plain_installers_follow_a_pinned_requirements_file(archpin, vendors, tmp_path, text, tool, old, new):
    original = write(vendors, "requirements.txt", text)
    vendors.add(wheel("tqdm", "99.0"), "whl/cu128")
    for gpu, expected in (("P100", old), ("5090", new))[: 1 + bool(new)]:
        pin_twice(archpin, "requirements.txt", gpu)
        assert edit_txt.unpin(Path("requirements.txt").read_text()).strip() == original.strip()
        assert Path("common.txt").read_text() == "tqdm\ntorch>=2\n"
        env = Venv(tmp_path / gpu)
        env.pip("install", "-r", "requirements.txt") if tool == "pip" else env.put(
            vendors, "-r", "requirements.txt"
        )
        expect(env.versions, expected)
        assert env.versions.get("tqdm") != "99.0"
        assert archpin(f"lock -r requirements.txt --gpu {gpu} -o pylock.{gpu}.toml").code == 0
        assert {
            each["name"]: each["version"]
            for each in toml.loads(Path(f"pylock.{gpu}.toml").read_text())["packages"]
        } == env.versions


@pytest.mark.parametrize(
    ("text", "extra", "old", "new"),
    [
        (
            WHISPERX,
            [],
            "torch=2.7.1 torchaudio=2.7.1 torchvision=0.22.1",
            "torch=2.7.1+cu128 torchaudio=2.7.1+cu128 torchvision=0.22.1+cu128",
        ),
        (ALPHAFOLD3, [], "jax-cuda12-plugin=0.12.1 nvidia-cudnn-cu12=9.10.2.21", "jax-cuda13-plugin=0.12.1"),
        (
            OPENPI,
            [],
            "torch=2.7.1 jax-cuda12-plugin=0.5.3 pi-client=1.0",
            "torch=2.7.1+cu128 nvidia-cudnn-cu12=9.10.2.21",
        ),
        (NANOCHAT, ["--extra", "gpu"], "torch=2.10.0+cu126", "torch=2.10.0+cu128"),
        (
            TRANSITIVE,
            [],
            "torch=2.14.1+cu126 jax-cuda12-plugin=0.12.1",
            "torch=2.16.0 jax-cuda13-plugin=0.12.2",
        ),
    ],
    ids=["whisperx", "alphafold3", "openpi", "nanochat", "transitive"],
)
@pytest.mark.thorough
def test_uv_sync_follows_a_pinned_pyproject(archpin, vendors, env, text, extra, old, new):
    original = write(vendors, "pyproject.toml", text)
    variables = {name: value for name, value in os.environ.items() if name != "UV_NO_CONFIG"}
    variables |= {"UV_DEFAULT_INDEX": vendors.simple, "UV_PROJECT_ENVIRONMENT": str(env)}
    for gpu, expected in (("P100", old), ("5090", new)):
        pin_twice(archpin, "pyproject.toml", gpu)
        pinned = Path("pyproject.toml").read_text()
        assert toml_edits.unpin(toml.loads(pinned)) == toml.loads(original)
        assert all(line[line.index("#") :] in pinned for line in original.splitlines() if "#" in line)
        succeed(UV[0], "sync", "--python", env.python, *extra, env=variables)
        expect(env.versions, expected)
        assert archpin(f"lock --gpu {gpu} -o pylock.{gpu}.toml", *extra).code == 0
        packages = toml.loads(Path(f"pylock.{gpu}.toml").read_text())["packages"]
        expect({each["name"]: each.get("version", "1.0") for each in packages}, expected)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-16", "\r\n"), ("utf-8-sig", "\n"), ("cp1252", "\r\n")]
)
def test_every_other_byte_stays(archpin, encoding, newline):
    before = f"# café{newline}  torch >= 2.0   # why{newline}{newline}tqdm{newline}"
    Path("r.txt").write_bytes(before.encode(encoding))
    pin_twice(archpin, "r.txt", "V100")
    after = Path("r.txt").read_bytes().decode(encoding)
    assert after.startswith(f"# café{newline}  torch==2.10.0   # why  # archpin:")
    assert edit_txt.unpin(after) == before
    assert after.count("\n") == after.count(newline)
    assert Path("r.txt").read_bytes()[:2] == before.encode(encoding)[:2]


def test_an_edit_to_a_pinned_line_is_the_new_constraint(archpin):
    for name, text in (
        ("r.txt", "torch\n"),
        ("pyproject.toml", '[project]\nname = "a"\ndependencies = ["torch"]\n'),
    ):
        Path(name).write_text(text)
        archpin(f"pin {name} --gpu V100")
        Path(name).write_text(Path(name).read_text().replace("torch==2.10.0", "torch<2.5", 1))
        archpin(f"pin {name} --gpu H100")
        assert "torch==2.4.1" in Path(name).read_text()
        assert "torch<2.5" in Path(name).read_text()


def test_diff_check_and_failure_write_nothing(archpin, monkeypatch):
    Path("a.txt").write_text("torch\n")
    Path("b.txt").write_text("torch==2.10.0\n")
    assert "-torch\n+torch==2.7.1" in archpin("pin a.txt --gpu P100 --diff").out
    assert archpin("pin a.txt --gpu P100 --check").code == 1
    assert archpin("pin a.txt b.txt --gpu P100").code == 3
    flushed = []

    def interrupt_the_second(descriptor):
        if flushed:
            raise KeyboardInterrupt
        flushed.append(descriptor)

    monkeypatch.setattr(os, "fsync", interrupt_the_second)
    assert archpin("pin a.txt b.txt --gpu V100").code == 130
    assert {path.name: path.read_text() for path in Path().iterdir()} == {
        "a.txt": "torch\n",
        "b.txt": "torch==2.10.0\n",
    }


@pytest.mark.thorough
def test_a_hashed_file_with_flattened_extras_stays_installable(archpin, env, index):
    Path("in.txt").write_text("jax[cuda12]\n")
    succeed(
        *UV,
        "pip",
        "compile",
        "in.txt",
        "-o",
        "r.txt",
        "--generate-hashes",
        "--default-index",
        index.simple,
        "--python",
        env.python,
    )
    assert archpin("pin r.txt --gpu P100").code == 3
    assert archpin("pin r.txt --gpu P100 --relax").code == 0
    assert archpin("pin r.txt --check --relax").code == 0
    env.put(index, "--require-hashes", "-r", "r.txt")
    assert env.versions["nvidia-cudnn-cu12"] == "9.10.2.21"


def test_corrects_links_names_includes_and_old_jax(archpin, vendors, tmp_path):
    wheel_url = next(
        vendors.url + path.replace("+", "%2B")
        for path in vendors.files
        if "torch-2.10.0+cu128-py3-none-many" in path
    )
    Path("r.txt").write_text("-r base.txt\ncupy-cuda13x>=14\n")
    Path("base.txt").write_text(f"torch @ {wheel_url} ; sys_platform == 'linux'\n")
    Path("j.txt").write_text("jax==0.4.13\n")
    for name, gpu, expected in (
        ("r.txt", "P100", "torch=2.10.0+cu126 cupy-cuda12x=14.3.0"),
        (
            "j.txt",
            "H100",
            "jaxlib=0.4.13+cuda12.cudnn89 nvidia-cudnn-cu12=8.9.7.29 numpy=1.26.4 scipy=1.12.0",
        ),
    ):
        pin_twice(archpin, name, gpu)
        env = Venv(tmp_path / gpu)
        env.put(vendors, "-r", name)
        expect(env.versions, expected)


def test_pins_poetrys_own_table(archpin, vendors):
    Path("pyproject.toml").write_text(
        '[tool.poetry]\nname = "colab-like"\n\n[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "^2.7"\n'
        'jax = { version = "^0.12", optional = true }\n\n[tool.poetry.extras]\nfold = ["jax"]\n'
    )
    assert archpin("pin pyproject.toml --gpu P100 --extra fold").code == 0
    assert archpin("pin pyproject.toml --check").code == 0
    poetry = toml.loads(Path("pyproject.toml").read_text())["tool"]["poetry"]
    assert poetry["dependencies"]["torch"] == {"version": "2.14.1+cu126", "source": "pytorch-cu126"}
    assert poetry["dependencies"]["jax"] == {"version": "0.12.1", "optional": True, "extras": ["cuda12"]}
    assert poetry["source"] == [
        {"name": "pytorch-cu126", "url": f"{vendors.torch}/cu126", "priority": "explicit"}
    ]


def test_constraints_stop_a_later_install_from_replacing_torch(archpin, install, env, vendors):
    install("torch --gpu P100")
    assert archpin(f"pin --constraints c.txt --gpu P100 --python {env}").code == 0
    env.put(vendors, "-U", "-c", "c.txt", "torch", "sentence-transformers")
    assert env.versions["torch"] == "2.14.1+cu126"


pieces = st.sampled_from(
    ["torch", "==1", " ", "\\", "\n", "\r\n", "#", "-r ", "--hash=", ";", '"', "${A}", "-e", "\t"]
)


@given(st.lists(pieces | st.text(max_size=2)).map("".join))
def test_lines_keep_every_character_and_parse_or_are_refused(text):
    lines = list(split_lines(text))
    assert "".join(line.raw + line.end for line in lines) == text == edit_txt.unpin(text)
    for line in lines:
        try:
            parse_line(line, "r.txt:1")
        except UsageError as error:
            assert error.message.startswith("r.txt:1")
