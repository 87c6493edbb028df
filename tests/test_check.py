"""`archpin check` on environments that other tools have broken."""

import os
import shlex
from pathlib import Path

import pytest

from tests.support.running import succeed
from tests.support.wheels import library, ptxas, wheel
from tests.support.world import OLD


@pytest.fixture
def check(archpin, env, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return lambda line: archpin(f"check --static --python {env} --format json {line}")


def errors(ran):
    return {each["package"]: each["message"] for each in ran.json["findings"] if each["severity"] == "error"}


def tool(folder, name, script):
    Path(folder).mkdir(exist_ok=True)
    path = Path(folder, name).absolute()
    path.write_text(script)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("steps", "gpu", "culprit", "says"),
    [
        (["torch==2.10.0 torchvision==0.25.0"], "P100", "torch", "no code for Tesla P100 (sm_60)"),
        (["torch==2.14.1"], "H100 --driver 535", "torch", "needs driver 580"),
        (["torch==2.7.1 torchaudio"], "H100", "torchaudio", "needs torch"),
        (["torch==2.10.0 onnxruntime-gpu"], "H100", "onnxruntime-gpu", "built for CUDA 13"),
        (["torch==2.10.0", "nvidia-cudnn-cu13"], "H100", "nvidia-cudnn-cu12", "overwrote"),
        (["torch==2.0.1 numpy"], "T4", "torch", "numpy<2"),
        (["jax"], "H100", "jax", "no CUDA plugin"),
        (["jax[cuda12]"], "V100", "nvidia-cudnn-cu12", "starts at sm_75"),
        (["jax[cuda12]", "jax[cuda13]==0.12.1"], "H100", "jax-cuda12-plugin", "both installed"),
        (
            ["jax[cuda12]==0.5.3", "jax==0.12.1"],
            "H100",
            "jax-cuda12-plugin",
            "skips a plugin of another version",
        ),
        (["jax[cuda12]==0.4.30"], "5090", "jax", "sm_90a"),
    ],
)
def test_names_the_cause_and_fixes_it(check, env, index, steps, gpu, culprit, says):
    for step in steps:
        env.put(index, *step.split())
    index.log.clear()
    ran = check(f"--gpu {gpu}")
    assert (ran.code, ran.json["ok"], index.log) == (1, False, [])
    assert any(says in each["message"] and each["package"] == culprit for each in ran.json["findings"]), (
        ran.out
    )
    assert "archpin check --fix" in ran.json["findings"][0]["fix"]
    fixed = check(f"--gpu {gpu} --fix")
    assert fixed.code == 0, fixed.text
    env.uv("check")


def test_a_cpu_build_on_a_gpu_machine_becomes_the_same_version_for_the_gpu(check, env, vendors):
    env.put(vendors, "torch==2.10.0+cpu", "-f", f"{vendors.torch}/torch/")
    assert "CPU build" in errors(check("--gpu H100"))["torch"]
    assert check("--gpu none").json["findings"] == []
    assert check("--gpu H100 --fix").code == 0
    assert env.versions["torch"] == "2.10.0"


def test_finds_a_library_whoever_built_it(check, env, index):
    index.add(wheel("homemade", "1.0", files={"homemade/ops.so": library("sm_86")}))
    env.put(index, "homemade")
    assert "It was built for: sm_86" in errors(check("--gpu H100"))["homemade"]


@pytest.mark.parametrize(
    ("request_", "gpu"), [("torch==2.7.1", "TITAN Xp"), ("torch==2.10.0", "GB10"), ("jax[cuda13]", "H100")]
)
def test_a_healthy_environment_has_no_finding(check, env, index, monkeypatch, request_, gpu):
    env.put(index, request_)
    env.uv("uninstall", "triton")  # The stand-in cannot compile.
    stale = tool("bin", "ptxas", ptxas("11.7", "60 80"))
    monkeypatch.setenv("PATH", f"{stale.parent}:{os.environ['PATH']}")
    ran = check(f"--gpu '{gpu}'")
    assert (ran.code, ran.json["findings"]) == (0, [])


def test_old_jax_would_run_the_stale_ptxas_and_nvlink_on_path(check, install, vendors, monkeypatch):
    assert install("jax==0.4.13 --gpu H100").code == 0
    stale = tool("my tools", "ptxas", ptxas("11.7", "60 80"))
    tool("my tools", "nvlink", ptxas("11.7", ""))
    monkeypatch.setenv("PATH", f"{stale.parent}:{os.environ['PATH']}")
    for says, variable in (
        (f"{stale} (from PATH), which is ptxas 11.7 and does not know H100 (sm_90)", "PATH"),
        ("nvlink", "XLA_FLAGS"),
    ):
        (finding,) = check("--gpu H100").json["findings"]
        assert says in finding["message"]
        monkeypatch.setenv(variable, succeed("sh", "-c", f'{finding["fix"]}; printf %s "${variable}"').out)
    assert check("--gpu H100").json["findings"] == []


@pytest.mark.parametrize(
    ("request_", "version", "found"),
    [
        ("jax[cuda12]==0.5.3", "9.1.0", True),
        ("jax[cuda12]==0.5.3", "9.30.0", False),
        ("jax[cuda12]", "9.1.0", False),
    ],
)
def test_a_cudnn_on_the_library_path_counts_only_if_it_is_used_and_wrong(
    check, env, index, monkeypatch, request_, version, found
):
    env.put(index, request_)
    Path("lib").mkdir()
    Path(f"lib/libcudnn.so.{version}").write_bytes(library(OLD))
    Path("lib/libcudnn.so.9").symlink_to(f"libcudnn.so.{version}")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{Path('lib').absolute()}:/other")
    findings = check("--gpu H100").json["findings"]
    assert [shlex.split(each["fix"]) for each in findings] == [["export", "LD_LIBRARY_PATH=/other"]] * found


def test_a_triton_that_aborts_and_a_missing_compiler(check, env, index, monkeypatch):
    env.put(index, "torch==2.3.0")
    abort = "import os, sys; print('LLVM ERROR: Cannot select: intrinsic %llvm.nvvm.shfl.sync.bfly.i32', file=sys.stderr); os.abort()"
    (env.site / "triton/__init__.py").write_text(abort)
    ran = check("--gpu 'TITAN Xp'")
    (finding,) = ran.json["findings"]
    assert (ran.code, finding["package"]) == (0, "triton")
    assert "aborts when it compiles for TITAN Xp (sm_61)" in finding["message"]
    assert "shfl.sync.bfly" in finding["message"]
    monkeypatch.setenv("PATH", "/nonexistent")
    monkeypatch.delenv("CC", raising=False)
    assert "no C compiler" in check("--gpu A100").json["findings"][0]["message"]


def test_driver_faults_are_findings(on_gpus, env):
    line = f"check --static --python {env} --format json"
    assert "mismatch" in errors(on_gpus("H100:9:0:ok", line, FAKE_INIT=18))["driver"]
    assert "hides every GPU" in errors(on_gpus("H100:9:0:ok", line, CUDA_VISIBLE_DEVICES=""))["driver"]


def test_fix_leaves_conda_packages_alone(check, env, index):
    env.put(index, "torch==2.10.0")
    (env.site / "torch-2.10.0.dist-info/INSTALLER").write_text("conda")
    ran = check("--gpu P100 --fix")
    assert "belongs to conda" in errors(ran)["torch"]
    assert env.versions["torch"] == "2.10.0"


@pytest.mark.parametrize(("tags", "found"), [("--disable-new-dtags", False), ("--enable-new-dtags", True)])
def test_an_rpath_keeps_torch_safe_from_the_library_path(check, env, index, monkeypatch, tags, found):
    env.put(index, "torch==2.10.0")
    env.uv("uninstall", "triton")
    Path("lib").mkdir()
    build = ["cc", "-shared", "-x", "c", os.devnull, "-x", "none"]
    succeed(*build, "-Wl,-soname,libcudnn.so.9", "-o", "lib/libcudnn.so.9.1.0")
    Path("lib/libcudnn.so.9").symlink_to("libcudnn.so.9.1.0")
    succeed(
        *build,
        f"-Wl,--no-as-needed,{tags},-rpath,$ORIGIN",
        "lib/libcudnn.so.9",
        "-o",
        env.site / "torch/lib/libtorch_cuda.so",
    )
    with (env.site / "torch-2.10.0.dist-info/RECORD").open("a") as record:
        record.write("torch/lib/libtorch_cuda.so,,\n")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("lib").absolute()))
    assert ("torch" in errors(check("--gpu H100"))) == found


@pytest.mark.parametrize(
    ("gpu", "fix"), [("H100", "install -U nvidia-cuda-nvcc --"), ("P100", "check --fix")]
)
def test_a_current_jax_with_only_the_ptxas_on_path(check, env, index, monkeypatch, gpu, fix):
    env.put(index, "jax[cuda13]")
    env.uv("uninstall", "nvidia-cuda-nvcc")
    monkeypatch.setenv(
        "PATH", f"{tool('tools', 'ptxas', ptxas('13.0', '75 80')).parent}:{os.environ['PATH']}"
    )
    (finding,) = (each for each in check(f"--gpu {gpu}").json["findings"] if "(from PATH)" in each["message"])
    assert finding["fix"].startswith(f"archpin {fix}")
    assert "export" not in finding["fix"]


#: A torch that sees an H100, and fails as cuDNN does when it has no kernel.
NO_ENGINE = """
from types import SimpleNamespace
nn, device = None, lambda kind, index: SimpleNamespace(index=index)
cuda = SimpleNamespace(init=int, device_count=lambda: 1, get_device_capability=lambda _: (9, 0))
def ones(*_, **__): raise RuntimeError("GET was unable to find an engine to execute this computation")
"""


@pytest.mark.parametrize(
    ("package", "variable", "value"), [("torch", "CUDA_FORCE_PTX_JIT", "1"), ("jax", "JAX_PLATFORMS", "cpu")]
)
def test_a_variable_that_fails_validation_is_named_as_the_fix(on_gpus, env, index, package, variable, value):
    env.put(index, "torch==2.7.1" if package == "torch" else "jax[cuda13]")
    body = NO_ENGINE if package == "torch" else "raise RuntimeError('JAX fell back to the CPU')"
    (env.site / package / "__init__.py").write_text(body)
    ran = on_gpus("NVIDIA H100 80GB HBM3:9.0", f"install {package} --python {env}", **{variable: value})
    assert ran.code == 1
    assert f"Fix: unset {variable}\n" in ran.out
