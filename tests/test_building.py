"""Extensions that are compiled here, or found prebuilt. nvcc is a stand-in."""

import ast
import os
import re
import shlex
from pathlib import Path

import pytest

from archpin.vendors.nvidia.scripts import nvcc
from archpin.wheels.source import in_folder
from tests.support.compiled import provider, torch_exporting
from tests.support.extensions import extension_files, extension_sdist, nvcc_script, toolkit
from tests.support.running import require, succeed
from tests.support.server import Index
from tests.support.wheels import library, save, wheel
from tests.support.world import NEW, OLD

thorough = pytest.mark.thorough
TWO = "--gpu T4,A100 --driver 550"
CXX17 = "import torch\nFLAGS = None\nOTHERS = ['-O3', '-std=c++17']"


@pytest.fixture(autouse=True)
def compiler(monkeypatch, tmp_path):
    require("g++")
    for name in ("CUDACXX", "CUDA_PATH", "CXX", "MAX_JOBS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDA_HOME", str(toolkit(tmp_path / "cuda", "12.8")))
    monkeypatch.setenv("BUILDS", str(tmp_path / "builds"))
    (tmp_path / "builds").touch()


@pytest.fixture
def scatter(index):
    index.add(extension_sdist("scatter", "1.0", requires=["tqdm"]))


def builds():
    return len(Path(os.environ["BUILDS"]).read_text())


def seen(env, module):
    return ast.literal_eval((env.site / module / "__init__.py").read_text().partition("=")[2].strip())


def targets(archpin, env, module):
    return archpin("inspect --format json", env.site / module / "_C.so").json["targets"]


# Planning


def test_planning_builds_nothing_and_says_what_will_be_compiled(archpin, resolve, index, scatter):
    cold = resolve(f"scatter {TWO}")
    (planned,) = [each for each in cold.json["packages"] if each["from_source"]]
    assert planned["reason"] == "to be compiled for sm_75, sm_80 against torch 2.10.0"
    assert ("tqdm" in cold.versions, "pytest" in cold.versions, resolve(f"scatter {TWO}").out) == (
        True,
        False,
        cold.out,
    )
    Path("r.txt").write_text("scatter\n")
    for line in ("lock scatter", "pin r.txt", "install scatter --dry-run --venv v"):
        assert (ran := archpin(f"{line} {TWO}")).code == 0, ran.text
    assert builds() == 0


@pytest.mark.parametrize(
    "setup",
    [
        "import torch",
        "from torch.utils.cpp_extension import CUDAExtension\nimport torch\nassert torch.__version__[0] == '2'",
    ],
)
def test_a_setup_py_with_no_recorded_metadata_is_asked_without_torch(resolve, index, setup):
    index.add(
        wheel(
            "setuptools",
            "80",
            files={
                "setuptools/__init__.py": "",
                "setuptools/command/__init__.py": "",
                "setuptools/command/build_ext.py": "class build_ext: pass",
            },
        )
    )
    index.add(
        extension_sdist(
            "bare",
            "1",
            recorded=False,
            requires=["tqdm"],
            setup=setup,
            build_requires=["torch", "setuptools"],
        )
    )
    assert "tqdm" in resolve(f"bare {TWO}").versions


def test_a_hard_coded_standard_limits_torch_and_no_older_sdist_stands_in(resolve, index):
    for version in range(1, 12):
        index.add(extension_sdist("flash", str(version), setup=CXX17 if version > 2 else "import torch"))
    found = resolve("torch flash --gpu H100").versions
    assert (found["flash"], found["torch"][:4]) == ("11", "2.13")
    index.log.clear()
    ran = resolve("torch==2.14.1 flash --gpu H100 --no-cache")
    assert (ran.code, "C++17" in ran.err, index.requests("flash-[1-9].tar")) == (3, True, [])


@pytest.mark.parametrize(
    ("setup", "imports", "standard"),
    [
        ("def f():\n    from torch.utils import cpp_extension\nx = '-std=c++14', '-std=c++17'", True, 17),
        ("import torch\nif HIP_BUILD:\n    x = '-std=c++17'\nelse:\n    x = '\\d'", True, 0),
        ("import torch\nif not IS_ROCM:\n    x = '-std=c++17'", True, 17),
        ("import os\nif os.getenv('WITH_OPS'):\n    import torch", False, 0),
        ("if __name__ == '__main__':\n    import torch\nx = '-std=c++20' if a else '-std=c++17'", True, 20),
        ("print 'python 2'", False, 0),
    ],
)
def test_what_a_setup_py_shows(setup, imports, standard):
    Path("setup.py").write_text(setup)
    source = in_folder(Path())
    assert ("torch" in source.imports, source.standard) == (imports, standard)


# Building


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=thorough)])
def test_it_is_compiled_against_the_planned_torch_for_the_targets_and_then_cached(
    install, archpin, env, index, installer
):
    index.add(wheel("helper", "1", ["torch"]))
    setup = "import os, torch, helper\nos.getenv('SCATTER_FORCE_BUILD')"
    index.add(extension_sdist("scatter", "1.0", setup=setup, build_requires=["torch", "helper"]))
    ran = install(f"torch==2.7.1 scatter {TWO} --installer {installer} -C a=1 -C a=2")
    assert (ran.code, "Compiling scatter 1.0 for sm_75, sm_80" in ran.err, "helper" in env.versions) == (
        0,
        True,
        False,
    ), ran.text
    found = seen(env, "scatter")
    assert (found["torch"], found["settings"], targets(archpin, env, "scatter")) == (
        "2.7.1+cu126",
        {"a": ["1", "2"]},
        ["sm_75", "sm_80"],
    )
    assert (found["environ"]["SCATTER_FORCE_BUILD"], int(found["environ"]["MAX_JOBS"]) >= 1) == ("TRUE", True)
    assert archpin(f"install torch==2.7.1 scatter {TWO} -C a=1 -C a=2 --venv second --no-validate").code == 0
    assert builds() == 1


@thorough
def test_it_is_compiled_again_for_another_torch_or_gpu(install, archpin, env, scatter):
    assert install(f"torch==2.7.1 scatter {TWO}").code == 0
    assert (install(f"scatter {TWO}").code, builds()) == (0, 1)
    assert install(f"-U torch {TWO}").code == 0
    assert (seen(env, "scatter")["torch"], builds()) == ("2.10.0+cu128", 2)
    assert archpin(f"check --static --gpu H100 --driver 550 --python {env}").code == 1
    assert archpin(f"check --fix --static --gpu H100 --driver 550 --python {env}").code == 0
    assert targets(archpin, env, "scatter") == ["sm_90"]


def test_a_hard_coded_list_of_gpus_is_replaced_unless_the_user_chose(
    install, archpin, env, index, monkeypatch
):
    flags = [
        word for arch in (37, 75, 80, 87, 90) for word in ("-gencode", f"arch=compute_{arch},code=sm_{arch}")
    ]
    index.add(extension_sdist("conv", "1", setup=f"import torch\nFLAGS = {flags}"))
    index.add(extension_sdist("free", "1"))
    assert install("conv --gpu V100,A10 --driver 550").code == 0
    assert targets(archpin, env, "conv") == ["sm_70", "sm_80"]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.0;8.6;9.0")
    assert install("free --gpu V100,A10 --driver 550").code == 0
    assert targets(archpin, env, "free") == ["sm_70", "sm_86", "sm_90"]


@pytest.mark.parametrize(
    ("given", "gpus", "expected"),
    [
        ("-arch=native", [86], "86"),
        (
            "--generate-code=arch=compute_90a,code=[sm_90a] -gencode arch=compute_80,code=sm_80",
            [90, 89],
            "90a 80",
        ),
        ("-gencode=arch=compute_90a,code=sm_90a", [80], ""),
        ("-gencode=arch=compute_100f,code=sm_100f -gencode=arch=compute_87,code=sm_87", [103, 89], "100f 89"),
    ],
)
def test_the_gpus_that_a_command_is_left_with(given, gpus, expected):
    others, chosen = nvcc.split(["-c", *given.split(), "a.cu"])
    assert (others, re.findall(r"code=sm_(\w+)", " ".join(nvcc.for_targets(chosen, gpus)))) == (
        ["-c", "a.cu"],
        expected.split(),
    )


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"kernel": "#error"}, "kernel.cu(3): error: identifier oops is undefined"),
        ({"setup": "import torch\nCPU_ONLY = True"}, "no device code"),
        pytest.param(
            {"host": "extern int aoti_torch_gone(void); int f(void) { return aoti_torch_gone(); }"},
            "symbols that torch 3.0.0 lacks",
            marks=thorough,
        ),
        pytest.param(
            {"setup": "import torch\nraise SystemExit('needs a newer thing')"},
            "needs a newer thing",
            marks=thorough,
        ),
    ],
)
def test_a_bad_build_says_why_and_changes_nothing(install, env, index, settings, says):
    index.add(torch_exporting("3.0.0", "aoti_torch_there"))
    index.add(extension_sdist("ops", "1", **settings))
    before, ran = env.files, install(f"ops {TWO}")
    assert (ran.code, says in ran.err, "Traceback" in ran.err, env.files == before) == (
        1,
        True,
        False,
        True,
    ), ran.text
    assert Path(re.search(r"log is in (\S+)", ran.err)[1]).is_file()


@thorough
def test_a_lock_builds_in_the_same_way(archpin, install, env, scatter):
    for lock in ("pylock.toml", "lock.txt"):
        assert archpin(f"lock scatter {TWO} -o {lock}").code == 0
        assert (ran := install(f"-r {lock} --force-reinstall --no-cache")).code == 0, ran.text
        assert (targets(archpin, env, "scatter"), seen(env, "scatter")["torch"]) == (
            ["sm_75", "sm_80"],
            "2.10.0+cu128",
        )
    assert builds() == 2


@thorough
@pytest.mark.parametrize(
    "form", ["{folder}", "-e {folder}", "git+file://{folder}", "git+file://{folder}@{short}"]
)
def test_a_folder_or_a_checkout_is_built_too_and_keeps_its_origin(install, archpin, env, form):
    (folder := Path("det").absolute()).mkdir()
    for name, text in extension_files("det", "0.6", requires=["tqdm"]).items():
        (folder / name).write_text(text)
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@b commit -qm a"):
        succeed("git", *command.split(), cwd=folder)
    commit = succeed("git", "rev-parse", "HEAD", cwd=folder).out.strip()
    ran = install(f"{form.format(folder=folder, short=commit[:8])} {TWO}")
    assert (ran.code, "tqdm" in env.versions) == (0, True), ran.text
    assert targets(archpin, env, "det") == ["sm_75", "sm_80"]
    assert (commit if "git+" in form else str(folder)) in env.pip("freeze").out


@thorough
def test_for_no_gpu_or_on_request_a_cpu_build_is_right(install, archpin, env, scatter, index, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", "/nowhere")
    assert install("scatter --gpu none").code == 0
    index.add(extension_sdist("other", "1"))
    monkeypatch.setenv("FORCE_CUDA", "0")
    assert install(f"other {TWO}").code == 0
    assert targets(archpin, env, "scatter") == targets(archpin, env, "other") == []


# The compiler


def test_for_cuda_12_the_command_is_given_before_anything_is_downloaded(
    install, index, scatter, monkeypatch, tmp_path
):
    monkeypatch.setenv("CUDA_HOME", str(toolkit("wrong", "13.0")))
    ran = install("scatter --gpu P100 --driver 550")
    command = shlex.split(re.search("Fix: (.*)", ran.err)[1])
    assert (ran.code, command[-1], "is of CUDA 13.0" in ran.err, "Installing" in ran.err) == (
        1,
        "cuda-nvcc-impl=12.6",
        True,
        False,
    )
    toolkit(command[command.index("--prefix") + 1], "12.6")
    assert install("scatter --gpu P100 --driver 550").code == 0


@thorough
def test_for_cuda_13_a_compiler_is_fetched_into_the_cache(install, env, index, scatter, tmp_path):
    for version in ("13.0.88", "13.5.1"):
        index.add(
            wheel("nvidia-cuda-nvcc", version, files={"nvidia/cu13/bin/nvcc": nvcc_script(version[:4])})
        )
        for name in ("nvvm", "cuda-crt", "cuda-cccl", "cuda-runtime"):
            index.add(wheel(f"nvidia-{name}", version, files={f"nvidia/cu13/include/{name}-{version}.h": ""}))
    ran = install("torch==2.14.1 scatter --gpu H100")
    assert (ran.code, "nvidia-cuda-nvcc" in env.versions, f"nvcc 13.0 at {tmp_path}/cache" in ran.err) == (
        0,
        False,
        True,
    ), ran.text
    assert "nvvm-13.0.88.h" in seen(env, "scatter")["headers"]


@thorough
@pytest.mark.parametrize(("missing", "says"), [("g++", "no C++ compiler"), ("old g++", "g++ 14 or older")])
def test_a_missing_or_unfit_host_compiler_is_named(install, scatter, monkeypatch, missing, says):
    Path("bin").mkdir()
    if missing == "old g++":
        Path("bin/g++").write_text("#!/bin/sh\necho 16")
        Path("bin/g++").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    ran = install(f"scatter {TWO}")
    assert (ran.code, says in ran.err, "Installing" in ran.err) == (1, True, False), ran.text


def test_a_project_without_a_framework_gets_its_variables_and_libraries(install, env, index, monkeypatch):
    index.add(extension_sdist("llama-cpp-python", "1", setup=""))
    index.add(provider("nvidia-cublas-cu12", "12.9.1", "libcublas.so.12"))
    index.add(
        wheel("nvidia-cuda-runtime-cu12", "12.9.1", files={"nvidia/cuda_runtime/include/cuda_fp8.h": ""})
    )
    monkeypatch.setenv("CMAKE_ARGS", "-DMINE=1")
    ran = install(f"llama-cpp-python {TWO}")
    assert (
        ran.code,
        "nvidia-cublas-cu12" in env.versions,
        "torch" in env.versions,
        "--extra-index-url" in ran.err,
    ) == (0, True, False, True), ran.text
    found = seen(env, "llama_cpp_python")
    assert (found["environ"]["CMAKE_ARGS"], found["headers"]) == (
        "-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES=75-real;80-real -DMINE=1",
        ["cuda_fp8.h"],
    )


# Prebuilt wheels


def prebuilt(name, version, label, cuda=12, *, inside=None):
    """With `inside`, the metadata has that version, as after a rename."""
    filename, data = wheel(
        name,
        inside or f"{version}+{label}".rstrip("+"),
        files={f"{name}/_C.so": library(OLD if cuda == 12 else NEW, links=cuda) if cuda else b"\x7fELF"},
    )
    return filename.replace(f"-{inside}-", f"-{version}+{label}-"), data


@pytest.mark.parametrize(
    "labels",
    [
        ("pt27cu126", "pt29cu128", "pt210cu128", "pt211cu130"),
        (
            "cu12torch2.7cxx11abiTRUE",
            "cu12torch2.9cxx11abiTRUE",
            "cu12torch2.10cxx11abiTRUE",
            "cu13torch2.11cxx11abiTRUE",
        ),
        ("cu.12.6.torch.2.7", "cu.12.8.torch.2.9", "cu12.8torch2.10.0cxx11abiTRUE", "cu.13.0.torch.2.11"),
    ],
)
@pytest.mark.thorough
def test_torch_and_a_prebuilt_wheel_are_chosen_together(resolve, index, labels):
    index.add(extension_sdist("ops", "1.0"))
    index.add(extension_sdist("ops", "1.1"))
    for label in labels:
        save(prebuilt("ops", "1.0", label, 13 if "13" in label else 12), "page")
    save(prebuilt("ops", "1.0", "pt28cpu", 0), "page")

    def pair(line):
        found = resolve(f"{line} -f page").versions
        return found["torch"].rpartition(".")[0], found["ops"].partition("+")[2]

    assert pair("torch ops --gpu H100") == ("2.11", labels[3].lower())
    assert pair(f"ops {TWO}") == ("2.10", labels[2].lower())
    assert pair("ops --gpu P100") == ("2.7", labels[0].lower())
    assert pair(f"torch==2.8.0 ops {TWO}") == ("2.8", "")


@thorough
@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_renamed_wheel_installs_for_the_torch_that_is_there_and_locks_for_pip(
    install, archpin, env, index, installer
):
    for series in ("2.7", "2.10"):
        save(prebuilt("ops", "2.8.3", f"cu12torch{series}cxx11abiTRUE", inside="2.8.3.post1"), "page")
    env.put(index, "torch==2.7.1")
    assert (ran := install(f"ops -f page {TWO} --installer {installer}")).code == 0, ran.text
    assert (env.versions["torch"], env.versions["ops"]) == ("2.7.1", "2.8.3.post1")
    assert archpin(f"lock ops -f page {TWO} -o lock.txt").code == 0
    env.pip("install", "--force-reinstall", "-r", "lock.txt")
    assert env.versions["torch"] == "2.10.0"


@pytest.fixture
def pages():
    server = Index()
    yield server
    server.stop()


@pytest.mark.parametrize(
    ("template", "labelled"),
    [("torch-{torch}+{cuda}.html", True), ("dist/${CUDA}/torch${TORCH}/index.html", False)],
)
@pytest.mark.thorough
def test_a_page_whose_address_depends_on_torch(resolve, archpin, pages, template, labelled):
    for torch, cuda in (("2.7.0", "cu126"), ("2.9.0", "cu128"), ("2.9.0", "cu126")):
        link = pages.add(prebuilt("ops", "1", f"pt{torch[::2][:2]}{cuda}" * labelled), f"files/{torch}{cuda}")
        path = template.lower().replace("$", "").format(torch=torch, cuda=cuda)
        pages.fail(
            f"^/{re.escape(path)}$",
            lambda handler, link=link: handler.send(200, f'<a href="{link}">w</a>'.encode(), "text/html"),
        )
    flag = f"--find-links '{pages.url}/{template}'"
    for gpu, version, folder in (("H100", "2.9.1", "2.9.0cu128"), ("P100", "2.7.1", "2.7.0cu126")):
        ran = resolve(f"torch ops --gpu {gpu} {flag}")
        url = next(each["url"] for each in ran.json.get("packages", ()) if each["name"] == "ops")
        assert (ran.versions["torch"], folder in url) == (version, True)
    assert archpin(f"lock ops --gpu P100 {flag} -o lock.txt").code == 0
    text = Path("lock.txt").read_text()
    assert ("2.7.0" in text, "{torch}" in text.lower()) == (True, False)


def test_when_the_wheels_lack_the_gpu_the_sdist_is_offered(resolve, index):
    index.add(wheel("ops", "1", ["torch"], {"ops/_C.so": library(NEW, links=12)}))
    index.add(extension_sdist("ops", "1"))
    assert "--no-binary ops, which compiles ops 1" in resolve("ops --gpu P100").err
    assert resolve("ops --gpu P100 --no-binary ops").versions["torch"] == "2.7.1"
