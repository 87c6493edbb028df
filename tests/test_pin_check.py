"""A pinned file gives the target its plan, and all else what it got before. Real uv, pip and Poetry judge."""

import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.markers import Marker

from archpin import toml
from archpin.requirements import edit_txt, toml_edits
from archpin.requirements.pins import unless
from tests.support.running import UV, Venv, spawn, succeed
from tests.support.wheels import project, torch_wheel, wheel

HEAD = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'
EXTRAS = "[project.optional-dependencies]\n"


def uv_gives(index, *arguments):
    variables = {name: value for name, value in os.environ.items() if name != "UV_NO_CONFIG"}
    variables |= {"UV_DEFAULT_INDEX": index.simple, "UV_PYTHON": sys.executable, "XDG_CONFIG_HOME": "none"}
    ran = succeed(UV[0], *arguments, env=variables)
    return dict(re.findall(r"(?m)^([\w-]+)==(\S+)", ran.out))


def on(index, platform, name, *more):
    return uv_gives(index, "pip", "compile", name, "--python-platform", platform, *more)


def pin(archpin, name, text, flags="--gpu P100"):
    Path(name).write_text(text)
    ran = archpin(f"pin {name} {flags}")
    assert ran.code == 0, ran.text
    assert archpin(f"pin {name} --check").code == 0
    pinned = Path(name).read_text()
    if name.endswith(".toml"):
        assert toml_edits.unpin(toml.loads(pinned)) == toml.loads(text)
    else:
        assert edit_txt.unpin(pinned).rstrip() == text.rstrip()
    return ran


@pytest.mark.parametrize(
    ("text", "selection", "expected"),
    [
        (
            'dependencies = ["torch>=2"]\n[dependency-groups]\ndev = ["torch<2.8"]\n',
            ["--group", "dev"],
            {"torch": "2.7.1"},
        ),
        (
            'dependencies = ["torch"]\n' + EXTRAS + 'vision = ["torchvision"]\n',
            ["--extra", "vision"],
            {"torch": "2.14.1+cu126", "torchvision": "0.29.1+cu126"},
        ),
        (
            EXTRAS + 'machine-learning = ["torch"]\n',
            ["--extra", "machine-learning"],
            {"torch": "2.14.1+cu126"},
        ),
        (EXTRAS + 'latest = ["torch"]\ndocs = ["tqdm"]\n', ["--extra", "latest"], {"torch": "2.14.1+cu126"}),
        (EXTRAS + 'test = ["sentence-transformers"]\n', ["--extra", "test"], {"torch": "2.14.1+cu126"}),
    ],
)
def test_every_extra_and_group_locks_with_the_pins(archpin, vendors, text, selection, expected):
    pin(archpin, "pyproject.toml", HEAD + text)
    got = uv_gives(vendors, "export", "--no-hashes", *selection)
    assert {name: got[name] for name in expected} == expected
    assert "torch" not in on(vendors, "linux", "pyproject.toml") or text.startswith("dependencies")


@pytest.mark.parametrize("option", ["--extra-index-url", "--index-url"])
def test_a_platform_with_a_line_of_its_own_keeps_its_build(archpin, vendors, option):
    vendors.add(torch_wheel("2.7.1", None, requires=["sympy"], tag="py3-none-win_amd64"), "whl/cpu")
    vendors.add(wheel("torch", "2.7.1+xpu", tag="py3-none-win_amd64"), "whl/xpu")
    vendors.add(wheel("sympy", "1.14.0"), "whl/cu118")
    text = f"{option} {vendors.torch}/cu118\ntorch ; sys_platform == 'linux'\ntorch==2.7.1 ; sys_platform == 'win32'\n"
    pin(archpin, "r.txt", text)
    assert on(vendors, "windows", "r.txt")["torch"] == "2.7.1+cu118"
    assert on(vendors, "x86_64-manylinux_2_28", "r.txt")["torch"] == "2.14.1+cu126"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "torch>=2  # for all\ntqdm ; sys_platform == 'win32' or sys_platform == 'darwin'\n"),
        (
            "pyproject.toml",
            HEAD + "dependencies = [\"torch>=2\", \"tqdm ; sys_platform != 'darwin' and os_name != 'nt'\"]\n",
        ),
    ],
)
def test_a_line_that_named_platforms_share_is_split(archpin, vendors, name, text):
    Path(name).write_text(text)
    before = [on(vendors, platform, name) for platform in ("windows", "macos")]
    pin(archpin, name, text)
    assert [on(vendors, platform, name) for platform in ("windows", "macos")] == before
    assert on(vendors, "x86_64-manylinux_2_28", name)["torch"] == "2.14.1+cu126"
    assert name == "r.txt" or uv_gives(vendors, "export", "--no-hashes")


def test_an_extra_for_another_build_keeps_its_version(archpin, vendors):
    text = HEAD + 'dependencies = ["torch"]\n' + EXTRAS + 'cpu = ["torch"]\ngpu = ["torch"]\n'
    text += '[tool.uv]\nconflicts = [[{ extra = "cpu" }, { extra = "gpu" }]]\n'
    text += '[tool.uv.sources]\ntorch = [{ index = "cpu", extra = "cpu" }]\n'
    pin(
        archpin,
        "pyproject.toml",
        text + f'[[tool.uv.index]]\nname = "cpu"\nurl = "{vendors.torch}/cpu"\nexplicit = true\n',
    )
    for extra, version in (("cpu", "2.16.0+cpu"), ("gpu", "2.14.1+cu126")):
        assert on(vendors, "x86_64-manylinux_2_28", "pyproject.toml", "--extra", extra)["torch"] == version
    assert uv_gives(vendors, "export", "--no-hashes", "--extra", "gpu")


@given(
    st.recursive(
        st.sampled_from(
            [
                "os_name == 'a'",
                "'a' in platform_release",
                "python_version < '3.11'",
                "sys_platform not in 'b'",
            ]
        ),
        lambda inner: st.tuples(
            inner, st.sampled_from(["{} and {}", "{} or {}", "({}) and ({})"]), inner
        ).map(lambda each: each[1].format(each[0], each[2])),
    ),
    st.tuples(*[st.sampled_from("ab")] * 3, st.sampled_from(["3.10", "3.11"])),
)
def test_the_marker_for_the_users_line_is_the_opposite_of_the_pins(marker, values):
    environment = dict(
        zip(("os_name", "platform_release", "sys_platform", "python_version"), values, strict=True)
    )
    assert Marker(unless([marker])).evaluate(environment) != Marker(marker).evaluate(environment)


def test_a_labelled_build_among_the_users_links_does_not_beat_the_pin(archpin, vendors, env):
    name, data = torch_wheel("2.16.0", None)
    Path(name).write_bytes(data)
    pin(archpin, "r.txt", "-f .\ntorch\n", "--gpu H100")
    env.pip("install", "-r", "r.txt")
    assert env.versions["torch"] == "2.16.0"


def test_a_requirement_that_shares_its_line_with_an_index_stays(archpin, vendors, env):
    pin(archpin, "r.txt", f"torchsde -f {vendors.torch}/torch_stable.html\n")
    env.put(vendors, "-r", "r.txt")
    assert (env.versions["torchsde"], env.versions["torch"]) == ("0.2.6", "2.14.1+cu126")


@pytest.mark.parametrize(
    ("text", "code", "says"),
    [
        (
            HEAD
            + 'dynamic = ["dependencies"]\n[tool.setuptools.dynamic]\ndependencies = { file = "r.txt" }\n',
            2,
            "r.txt",
        ),
        (HEAD.replace(">=3.10", "3.11") + 'dependencies = ["torch"]\n', 2, "requires-python"),
        (HEAD + 'dependencies = ["torch"]\n[tool.uv.sources]\ntorch = "pytorch"\n', 2, "not a table"),
        (HEAD + 'dependencies = ["torch"]\n[tool.uv]\nindex = "x"\nsources = 3\n', 2, "wrong form"),
        (HEAD + 'dependencies = ["torch"]\n[dependency-groups]\ndev = ["torch>=2.15"]\n', 3, "--group dev"),
    ],
)
def test_a_file_that_cannot_be_pinned_stays_as_it_was(archpin, vendors, text, code, says):
    Path("pyproject.toml").write_text(text)
    ran = archpin("pin pyproject.toml --gpu P100")
    assert (ran.code, says in ran.err, Path("pyproject.toml").read_text()) == (code, True, text), ran.text


#: After the projects named. {torch} is the PyTorch index, and {wheel} a wheel of torchvision on it.
FORMS = {
    "comfyui": "torchsde\ntorch\ntorchvision\ntorchaudio\n",
    "automatic1111": "numpy==1.26.4\ntorch\ntorchsde==0.2.6\n",
    "kohya": "--extra-index-url {torch}/cu128\r\ntorch==2.7.1+cu128\r\n-r common.txt\r\n-e ./scripts\r\nonnxruntime-gpu>=1.19\r\n",
    "whisper-webui": "--extra-index-url {torch}/cu128\n# --extra-index-url {torch}/xpu\ntorch>=2.7,<2.8 # why\ntorchaudio\n",
    "text-generation-webui": 'numpy==2.6.*\n{wheel}; platform_system == "Linux"\ntqdm; platform_system == "Windows"\n',
    "vllm": "-r common.txt\ntorch == 2.10.0\ntorchvision == 0.25.0 # must match\n",
    "cosyvoice": "--extra-index-url {torch}/cu121\n--extra-index-url {simple} # theirs\ntorch==2.3.1\nonnxruntime-gpu; sys_platform == 'linux'\ntqdm; sys_platform == 'darwin' or sys_platform == 'win32'\n",
    "alphafold": "jax==0.4.13\n-f {jax}\njaxlib==0.4.13+cuda12.cudnn89\n",
    "dreamerv3": "jax[cuda12]==0.5.3\nnvidia-cuda-nvcc-cu12<=12.2\n",
    "octo": "jax == 0.4.13\nscipy\n",
    "old-extras": "-f {jax}\njax[cuda12_pip]\n",
    "plugin": "jax\njax-cuda12-plugin[with_cuda]\n",
    "torch-stable": "-f {torch}/torch_stable.html\ntorch==2.7.1+cu118\n",
    "pre": "--pre\n--extra-index-url {torch}/cu126\ntorch<2.15\n",
    "kohya.toml": 'dependencies = ["torch>=2.5.0", "torchvision"]\n[tool.uv.sources]\ntorch = [{{ index = "a", marker = "sys_platform == \'linux\'" }}, {{ index = "b", marker = "sys_platform == \'win32\'" }}]\ntorchvision = [{{ index = "a", marker = "sys_platform == \'linux\'" }}]\n{a}{b}',
    "whisperx.toml": 'dependencies = ["torch~=2.10.0", "torchaudio~=2.10.0", "torchvision", "triton; platform_machine == \'x86_64\' and sys_platform == \'linux\'"]\n[tool.uv]\noverride-dependencies = ["numpy>=2"]\n[tool.uv.sources]\ntorch = [{{ index = "a", marker = "platform_machine == \'x86_64\'" }}]\ntorchaudio = {{ index = "a" }}\n{a}',
    "unsloth.toml": 'dependencies = ["torch"]\n[project.optional-dependencies]\nbase = ["tqdm"]\ncu128only = ["torchvision @ {wheel} ; \'linux\' in sys_platform"]\ncu128 = ["app[base]", "app[cu128only]"]\n',
    "sleap-nn.toml": '[dependency-groups]\ngpu = ["torch"]\ncpu = ["torch"]\n[tool.uv]\nconflicts = [[{{ group = "gpu" }}, {{ group = "cpu" }}]]\n[tool.uv.sources]\ntorch = [{{ index = "a", group = "gpu" }}, {{ index = "b", group = "cpu" }}]\n{a}{b}',
    "microduck.toml": 'dependencies = ["torch"]\n[tool.uv.sources]\ntorch = [{{ index = "a", marker = "\'tegra\' in platform_release" }}]\n{a}',
    "alphafold3.toml": 'dependencies = ["jax==0.12.1", "jax[cuda12]==0.12.1; sys_platform == \'linux\'"]\n',
    "openpi.toml": 'dependencies = ["jax[cuda12]==0.5.3", "torch==2.7.1"]\n[tool.uv]\noverride-dependencies = ["numpy<2"]\n',
}


@pytest.mark.thorough
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("gpu", ["P100", "H100"])
def test_the_real_tools_pick_the_plan_from_each_form(archpin, vendors, tmp_path, monkeypatch, form, gpu):
    table = '[[tool.uv.index]]\nname = "{}"\nurl = "{}/{}"\nexplicit = true\n'
    url = next(
        vendors.url + path.replace("+", "%2B") for path in vendors.files if "torchvision-0.25.0+cu128" in path
    )
    indexes = {"a": table.format("a", vendors.torch, "cu128"), "b": table.format("b", vendors.torch, "cu126")}
    text = FORMS[form].format(
        torch=vendors.torch, jax=vendors.jax, simple=vendors.simple, wheel=url, **indexes
    )
    text = text.replace(".whl;", ".whl ;")
    Path("common.txt").write_text("tqdm\n")
    project("scripts", "scripts", "1", tables="")
    name = "pyproject.toml" if form.endswith(".toml") else "r.txt"
    Path(name).write_bytes((HEAD * form.endswith(".toml") + text).encode())
    ran = archpin(f"pin {name} --gpu {gpu} --format json")
    if form == "unsloth.toml":
        assert (ran.code, "--extra cu128" in ran.err) == (3, True)  # That extra needs another torch.
        ran = archpin(f"pin {name} --gpu {gpu} --format json --extra cu128")
    assert ran.code == 0, ran.text
    planned = {
        each["name"]: each["version"]
        for each in ran.json["files"][0]["packages"]
        if each["verdict"] and each["name"] != "nvidia-nccl-cu12"
    }
    assert planned
    if name == "r.txt":
        with_pip, with_uv = Venv(tmp_path / "pip"), Venv(tmp_path / "uv")
        with_pip.pip("install", "-r", name)
        with_uv.put(vendors, "-r", name)
        results = [with_pip.versions, with_uv.versions]
    else:
        selection = {"sleap-nn.toml": ["--group", "gpu"], "unsloth.toml": ["--extra", "cu128"]}.get(form, [])
        env = Venv(tmp_path / "uv")
        monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", str(env))
        uv_gives(vendors, "sync", *selection)
        results = [env.versions]
        # uv locks with one wheel's metadata for a whole release, and the stand-ins' differ by platform.
        planned = {name: version for name, version in planned.items() if "cudnn" not in name}
    for got in results:
        assert {name: got.get(name) for name in planned} == planned


POETRY = "[tool.poetry]\npackage-mode = false\n"
MAIN = '[[tool.poetry.source]]\nname = "main"\nurl = "{simple}"\n'
OTHER_TOOLS = {
    "colabfold": POETRY
    + '[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "^2.7"\njax = {{ version = "^0.12", optional = true }}\n[tool.poetry.extras]\nfold = ["jax"]\n'
    + MAIN,
    "own-source": POETRY
    + '[tool.poetry.dependencies]\npython = "^3.10"\ntorch = {{ version = "*", source = "pt" }}\ntorchvision = "*"\ntqdm = {{ version = "*", platform = "darwin" }}\n'
    + MAIN
    + '[[tool.poetry.source]]\nname = "pt"\nurl = "{torch}/cu128"\npriority = "supplemental"\n',
    "standard": HEAD + 'dependencies = ["sentence-transformers"]\n' + POETRY + MAIN,
    "pdm": HEAD
    + 'dependencies = ["torch", "torchvision"]\n[tool.pdm]\ndistribution = false\n[[tool.pdm.source]]\nname = "pypi"\nurl = "{simple}"\n',
}


@pytest.mark.pypi
@pytest.mark.parametrize("form", OTHER_TOOLS)
def test_poetry_and_pdm_pick_the_plan(archpin, vendors, tool, env, tmp_path, form):
    Path("pyproject.toml").write_text(OTHER_TOOLS[form].format(simple=vendors.simple, torch=vendors.torch))
    ran = archpin("pin pyproject.toml --gpu P100 --format json")
    assert ran.code == 0, ran.text
    planned = {each["name"]: each["version"] for each in ran.json["files"][0]["packages"] if each["verdict"]}
    assert planned["torch"].endswith("+cu126")
    variables = {
        "VIRTUAL_ENV": str(env),
        "HOME": str(tmp_path),
        "POETRY_KEYRING_ENABLED": "false",
        "PDM_CHECK_UPDATE": "false",
    }
    command = (
        [tool("pdm", "[locked]"), "install"] if form == "pdm" else [tool("poetry"), "install", "--all-extras"]
    )
    done = spawn(*command, env=os.environ | variables)
    assert done.code == 0, done.text + Path("pyproject.toml").read_text()
    assert {name: env.versions.get(name) for name in planned} == planned
