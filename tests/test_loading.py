"""Plans that are closed under loading: symbols, shared libraries, twins and the library that matters."""

import io
import random
import re
import zipfile
import zlib
from pathlib import Path

import pytest

from archpin import libraries
from archpin.wheels.archive import Archive
from archpin.wheels.deflate import inflate_end
from archpin.wheels.elf import Elf
from archpin.wheels.linkage import shared_libraries
from tests.support.compiled import extension, provider, shared, torch_exporting
from tests.support.running import spawn, succeed
from tests.support.wheels import InMemory, fatbin, library, save, wheel
from tests.support.world import NEW, OLD

thorough = pytest.mark.thorough
OLD_CALL, NEW_CALL = "_ZN3c103oldEv", "aoti_torch_new"
T4 = "--gpu T4 --driver 550"


@pytest.fixture
def torches():
    return [
        torch_exporting("3.1.0", OLD_CALL),
        torch_exporting("3.2.0", OLD_CALL, NEW_CALL),
        torch_exporting("3.3.0", NEW_CALL),
    ]


@pytest.fixture
def put(archpin, env):
    def run(wheels, line, command="install --no-validate"):
        for built in wheels:
            save(built, "wheels")
        return archpin(f"{command} {line} --python {env} --no-index --find-links wheels")

    return run


# Symbols


def test_an_extension_gets_a_torch_that_exports_its_symbols(among, torches):
    wheels = [
        *torches,
        extension("ops", "1", OLD_CALL),
        extension("ops", "2", NEW_CALL),
        extension("text", "1", OLD_CALL),
    ]
    assert among(wheels, f"torch text {T4}").versions == {"torch": "3.2.0", "text": "1"}
    assert among(wheels, f"torch==3.1.0 ops {T4}").versions["ops"] == "1"
    assert among(wheels, "text --gpu none").versions["torch"] == "3.2.0"
    ran = among(wheels, f"torch==3.3.0 text {T4}")
    assert (ran.code, "symbols" in ran.err, "torch==3.2.0" in ran.err, "--accept text" in ran.err) == (
        3,
        True,
        True,
        True,
    )
    assert among(wheels, f"torch==3.3.0 text {T4} --accept text").code == 0


@thorough
@pytest.mark.parametrize("seed", range(6))
def test_the_verdict_on_symbols_is_the_dynamic_loaders(among, env, seed):
    chance, symbols = random.Random(seed), [OLD_CALL, NEW_CALL, "_ZN2at3addEv", "THPVariable_Wrap"]
    torch = torch_exporting("3.0.0", *sorted(chance.sample(symbols, 3)))
    ops = extension("ops", "1", *sorted(chance.sample(symbols, 2)))
    planned = among([torch, ops], f"ops {T4}").code == 0
    env.uv("install", "--no-index", "--find-links", "wheels", "ops")
    assert planned == (spawn(env.python, "-c", "import ops").code == 0)


def test_symbols_that_are_weak_or_its_own_or_a_plug_ins_ask_for_nothing(among, torches):
    weak = shared(
        code=f"extern int {OLD_CALL}(void) __attribute__((weak)); int f(void) {{ return {OLD_CALL}(); }}"
    )
    own = extension("own", "1", "torch_own", more={"own/libown.so": shared(defines=("torch_own",))})
    big = library(OLD) + random.Random(0).randbytes(50_000)
    plug_in = wheel(
        "viewer", "1", files={"viewer/libcuda_view.so": big, "viewer/torch_ops.so": shared(uses=(OLD_CALL,))}
    )
    wheels = [*torches, own, plug_in, wheel("weak", "1", ["torch"], {"weak/_C.so": weak})]
    assert among(wheels, f"weak own viewer {T4}").versions["torch"] == "3.3.0"


def test_a_package_that_survives_gets_a_pair_that_loads_or_a_note(among, torches):
    wheels = [
        *torches,
        *(
            extension("torchao", version, symbol, requires=())
            for version, symbol in (("0.1", OLD_CALL), ("0.2", NEW_CALL))
        ),
    ]
    assert among(wheels, f"torch==3.1.0 torchao {T4}").versions["torchao"] == "0.1"
    ran = among(wheels, f"torch==3.1.0 torchao==0.2 {T4}")
    assert (ran.code, "will not load beside torch 3.1.0" in ran.err) == (0, True)


def test_libraries_that_are_named_for_a_torch_or_a_cuda_limit_the_plan(among, torches):
    for_torch = {f"multi/lib_torch{series}.so": shared(uses=(OLD_CALL,)) for series in ("2.9", "3.1")}
    wheels = [*torches, wheel("multi", "1", ["torch"], for_torch)]
    assert among(wheels, f"multi {T4}").versions["torch"] == "3.1.0"
    wheels += [wheel("server", "2", ["multi", "torch==3.3.0"]), wheel("server", "1", ["multi"])]
    assert among(wheels, f"server {T4}").versions["server"] == "2"
    for_cuda = {f"bits/libbits_cuda{cuda}.so": library(OLD, links=12) for cuda in (121, 124)}
    wheels += [wheel("bits", "1", ["torch"], for_cuda), torch_exporting("3.0.0", cuda="12.4")]
    assert among(wheels, f"bits {T4}").versions["torch"] == "3.0.0"


def test_an_installed_extension_is_checked_and_holds_torch_back(put, env, torches, archpin):
    assert put([*torches, extension("text", "1", OLD_CALL)], f"text torch==3.1.0 {T4}").code == 0
    assert put([], f"-U torch {T4}").code == 0
    assert env.versions["torch"] == "3.2.0"
    env.uv("install", "--no-index", "--find-links", "wheels", "torch==3.3.0")
    ran = archpin(f"check --static {T4} --python {env}")
    assert (ran.code, "text 1 needs torch" in ran.out) == (1, True)
    assert put([], T4, "check --fix --static").code == 0
    succeed(env.python, "-c", "import text")


def test_limits_in_an_extra_that_is_named_for_the_framework(among, torches):
    def models(version, limit):
        return wheel("models", version, [f"torch{limit}; extra == 'torch'", "torch>=9; extra == 'dev'"])

    wheels = [*torches, models("1", ">=3.0,<3.2"), models("2", ">=3.2")]
    assert among(wheels, f"torch==3.1.0 models {T4}").versions["models"] == "1"
    assert among(wheels, f"models {T4}").versions == {"models": "2"}
    assert among(wheels, f"models==1 torch {T4}").versions["torch"] == "3.1.0"
    assert among(wheels, f"models==2 torch==3.1.0 {T4}").code == 3
    assert "may not work with torch 3.3.0" in among(wheels, f"models==1 torch==3.3.0 {T4}").err


def test_a_measured_row_holds_a_package_back_and_pins_say_so(resolve, archpin, index):
    for version in ("4.57.0", "5.0.0"):
        index.add(wheel("transformers", version))
    ran = resolve("torch==2.3.1 transformers --gpu T4")
    assert (ran.versions["transformers"], "seen to fail" in ran.json["rejected"][-1]["reason"]) == (
        "4.57.0",
        True,
    )
    assert resolve("torch transformers --gpu T4").versions["transformers"] == "5.0.0"
    Path("r.txt").write_text("torch==2.3.1\ntransformers\n")
    assert archpin("pin r.txt --gpu T4").code == 0
    assert "transformers<=4.57.0" in Path("r.txt").read_text()


# Shared libraries

OPENS = '#include <dlfcn.h>\nint opens(void) { return !!dlopen("%s", RTLD_NOW); }'
LOADS = "import ctypes, os\nnative = ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libengine.so'))\n"


def engine(version="1", requires=(), name="engine", **settings):
    files = {f"{name}/__init__.py": LOADS, f"{name}/libengine.so": shared(targets=OLD, **settings)}
    return wheel(name, version, requires, files)


@pytest.fixture
def providers():
    return [
        provider("nvidia-cublas-cu12", "12.9.1", "libcublas.so.12", "libcublasLt.so.12"),
        provider("nvidia-cudnn-cu12", "8.9.7", "libcudnn.so.8", requires=["nvidia-cublas-cu12"]),
        provider("nvidia-cudnn-cu12", "9.5.1", "libcudnn.so.9", requires=["nvidia-cublas-cu12"]),
        *(provider("nvidia-cuda-nvrtc-cu12", version, "libnvrtc.so.12") for version in ("12.4.1", "12.9.1")),
    ]


@pytest.mark.parametrize(
    ("flags", "installer"),
    [
        ((), "uv"),
        (("-Wl,-rpath,$ORIGIN",), "uv"),
        pytest.param(("-Wl,-rpath,$ORIGIN",), "pip", marks=thorough),
        pytest.param(("-Wl,-rpath,/opt/cuda",), "pip", marks=thorough),
    ],
)
def test_what_a_wheel_links_or_opens_loads_in_a_plain_python_and_leaves_with_it(
    put, env, providers, flags, installer
):
    built = engine(links=("libcudnn.so.8",), code=OPENS % "libcublas.so.12", flags=flags)
    ran = put([built, *providers], f"engine {T4} --installer {installer}", "install")
    assert (ran.code, "Imported engine." in ran.out, env.versions["nvidia-cudnn-cu12"]) == (
        0,
        True,
        "8.9.7",
    ), ran.text
    maps = succeed(
        env.python,
        "-c",
        "import engine; assert engine.native.opens(); print(open('/proc/self/maps').read())",
        env={},
    ).out
    assert f"{env.site}/nvidia/cublas/lib/libcublas.so.12" in maps
    assert "installed already" in put([], f"engine {T4}").out
    (env.pip if installer == "pip" else env.uv)("uninstall", "engine", *["-y"] * (installer == "pip"))
    assert not (env.site / "engine").exists()


@pytest.mark.parametrize("lock", ["pylock.toml", pytest.param("lock.txt", marks=thorough)])
def test_a_lock_that_archpin_installs_gets_the_links(archpin, put, env, providers, lock):
    for built in (engine(links=("libcublas.so.12",)), *providers):
        save(built, "wheels")
    assert archpin(f"lock engine {T4} --no-index -f wheels -o {lock}").code == 0
    assert (ran := put([], f"-r {lock}", "install")).code == 0, ran.text
    succeed(env.python, "-c", "import engine", env={})


def test_check_finds_and_mends_what_another_installer_left_out(put, archpin, env, providers):
    save(engine(links=("libcudnn.so.8", "libcublas.so.12")), "wheels")
    env.uv("install", "--no-index", "--find-links", "wheels", "engine")
    assert "loads libcudnn.so.8" in put(providers, T4, "check --static").out.replace("libcublas.so.12, ", "")
    env.uv("install", "--no-index", "--find-links", "wheels", "nvidia-cudnn-cu12<9")
    before = env.files
    assert "does not look where" in put([], T4, "check --static").out
    assert put([], T4, "check --fix").code == 0
    succeed(env.python, "-B", "-c", "import engine", env={})
    assert (ran := archpin(f"restore --python {env}")).code == 0, ran.text
    assert {path: data for path, data in env.files.items() if "pycache" not in path} == before


def test_a_library_holds_torch_to_its_own_cudnn(among, providers):
    torches = [
        torch_exporting(version, requires=[f"nvidia-cudnn-cu12=={cudnn}"])
        for version, cudnn in (("3.0.0", "8.9.7"), ("3.1.0", "9.5.1"))
    ]
    wheels = [*providers, *torches, engine(links=("libcudnn.so.8", "libcublas.so.12"))]
    assert among(wheels, f"torch engine {T4}").versions["torch"] == "3.0.0"
    side = {
        "arrays/libarrays.so": shared(targets=OLD, links=("libcublas.so.12",))
        + random.Random(0).randbytes(9000),
        "arrays/dnn.so": shared(links=("libcudnn.so.8",)),
    }
    assert among([wheel("arrays", "1", files=side)], f"torch arrays {T4}").versions["torch"] == "3.1.0"


def test_an_extra_of_nvidias_libraries_counts_without_its_exact_pins(among, providers):
    extra = [
        f"{each}; extra == 'and-cuda'" for each in ("nvidia-cublas-cu12==12.3.4", "nvidia-cudnn-cu12==8.9.4")
    ]
    found = among([*providers, engine(requires=extra)], f"engine {T4}").versions
    assert (found["nvidia-cublas-cu12"], found["nvidia-cudnn-cu12"]) == ("12.9.1", "8.9.7")


def test_a_run_time_compiler_must_know_the_gpu(among, providers):
    jit = wheel("jit", "1", ["nvidia-cuda-nvrtc-cu12"])
    assert among([*providers, jit], "jit nvidia-cuda-nvrtc-cu12==12.4.1 --gpu H100").code == 0
    ran = among([], "jit nvidia-cuda-nvrtc-cu12==12.4.1 --gpu 5090")
    assert (ran.code, "NVRTC must know the GPU" in ran.err) == (3, True)


def test_where_libraries_cannot_be_added_or_linked_the_user_is_told(among, archpin, providers):
    built = engine(links=("libcublas.so.12",))
    assert "nvidia-cublas-cu12 from the system" in among([built], f"engine {T4}").err
    assert among(providers, f"engine {T4} --no-deps").versions == {"engine": "1"}
    assert among([], "engine --gpu none").versions == {"engine": "1"}
    Path("r.txt").write_text("--no-index\n--find-links wheels\nengine\n")
    for line, file in (("lock -r r.txt", "pylock.toml"), ("pin r.txt", "r.txt")):
        ran = archpin(f"{line} {T4}")
        assert ("archpin check --fix" in ran.err, "nvidia-cublas-cu12" in Path(file).read_text()) == (
            True,
            True,
        ), ran.text


def test_a_framework_that_nothing_computes_with_gets_no_gpu_libraries(resolve, index, install, archpin, env):
    index.add(wheel("tensorflow", "2.12.0", ["jax"]))
    index.add(wheel("flax", "1", ["jax"]))
    assert not [name for name in resolve("tensorflow --gpu H100").versions if "cuda" in name]
    for line in ("tensorflow jax", "jax tensorflow", "tensorflow flax"):
        assert "jax-cuda13-plugin" in resolve(f"{line} --gpu H100").versions
    assert install("tensorflow --gpu H100").code == 0
    assert archpin(f"check --static --gpu H100 --python {env}").code == 0


# Twins


def edition(name, version, gpu):
    files = {"runner/__init__.py": f"GPU = {gpu}\n", "runner/core.so": b"\x7fELF" + name.encode()}
    return wheel(name, version, files=files | ({"runner/libcuda_kernels.so": library(OLD)} if gpu else {}))


@pytest.mark.parametrize("gpu_name", ["runner-gpu", "sprinter"])
@pytest.mark.parametrize("steps", [["app {}"], ["app", "{}"], ["{}", "app"]])
def test_of_two_packages_with_the_same_files_the_gpu_one_wins(put, env, gpu_name, steps):
    wheels = [edition("runner", "1.5", False), *(edition(gpu_name, each, True) for each in ("1.4", "1.9"))]
    wheels.append(wheel("app", "1", ["runner<1.8"]))
    for step in steps:
        ran = put(wheels, f"{step.format(gpu_name)} {T4}")
    assert (ran.code, "runner is left out" in ran.err) == (0, True), ran.text
    assert env.versions.keys() == {"app", gpu_name}
    assert succeed(env.python, "-c", "import runner; print(runner.GPU)").out == "True\n"


def test_twins_that_are_both_installed_are_found_and_mended(put, env):
    for built in (edition("runner-gpu", "1.4", True), edition("runner", "1.4", False)):
        env.uv(
            "install", "--no-index", "--find-links", save(built, "wheels").parent, built[0].partition("-")[0]
        )
    assert "write the same files" in put([], T4, "check --static").out
    assert put([], T4, "check --fix --static").code == 0
    assert (list(env.versions), succeed(env.python, "-c", "import runner; print(runner.GPU)").out) == (
        ["runner-gpu"],
        "True\n",
    )


def test_packages_that_only_share_a_folder_are_not_twins(among):
    addon = wheel(
        "runner-gpu-tools",
        "1",
        files={"runner/__init__.py": "", "runner/a.py": "", "runner/b.so": b"\x7fELF"},
    )
    assert (
        len(among([addon, edition("runner-gpu", "1", True)], f"runner-gpu runner-gpu-tools {T4}").versions)
        == 2
    )


# The library that matters


@pytest.mark.parametrize(("budget", "says"), [(4_000_000, "sm_61"), (900_000, "unknown whether")])
def test_side_libraries_never_decide_for_an_unread_main_one(among, monkeypatch, budget, says):
    monkeypatch.setattr("archpin.vendors.nvidia.scan._MAIN_LIBRARY_BYTES", 300_000)
    monkeypatch.setattr("archpin.limits.SURVEY_BYTES", budget)
    files = {
        "pad/libmain.so": random.Random(0).randbytes(1_500_000) + library("61 70 80"),
        "pad/libside.so": library("35 50 60 70"),
    }
    assert says in among([wheel("pad-gpu", "1", files=files)], "pad-gpu --gpu P100").err


def test_each_library_for_one_cuda_is_read_on_disk_however_long_its_first_fatbin(put, env, monkeypatch):
    monkeypatch.setattr("archpin.vendors.nvidia.scan._FIRST_LOOK_BYTES", 1000)
    long = b"\x7fELF" + fatbin("60 70 80", payload=bytes(500_000))
    files = {
        "bits/libbits_cuda128.so": library("70 80") + bytes(2_000_000),
        "bits/libbits_cuda126.so": long,
        "bits/libbits_cuda130.so": library("75 80"),
    }
    assert put([wheel("bits-gpu", "1", files=files)], "bits-gpu --gpu P100").code == 0
    assert put([], "--gpu P100", "check --static").code == 0


def test_the_usual_kernels_decide_though_a_few_have_more(among):
    main = b"\x7fELF" + fatbin("70 80 compute_90", (8, 5)) * 200 + fatbin("70 80 90 compute_90", (8, 5)) * 2
    files = {"flow/libmain.so": main, "flow/libside.so": library("70 80 90", (8, 5))}
    assert (
        "driver 555" in among([wheel("flow-gpu", "1", files=files)], "flow-gpu --gpu H100 --driver 535").err
    )


def test_a_kernel_library_for_some_gpus_counts_with_its_ptx(among):
    def server(version, isa):
        files = {"serve/_C.so": library(NEW, links=12), "serve/_attention.so": library("80 compute_80", isa)}
        return wheel("serve-gpu", version, files=files)

    wheels = [server("1", (8, 4)), server("2", (8, 7))]
    assert among(wheels, "serve-gpu --gpu H100 --driver 550").versions == {"serve-gpu": "1"}
    assert among(wheels, "serve-gpu --gpu A100 --driver 550").versions == {"serve-gpu": "2"}
    assert among(wheels, "serve-gpu --gpu T4 --driver 550").versions == {"serve-gpu": "2"}
    assert among(wheels, "serve-gpu --gpu H100").json["lowest_driver"] == "570"
    assert re.search("PTX.*driver 570", among(wheels, "serve-gpu==2 --gpu H100 --driver 550").err)


def test_a_build_that_says_it_has_no_cuda_is_a_cpu_build(among):
    def flow(name, version, cuda):
        files = {
            "flow/build_info.py": f"info = [('is_cuda_build', {cuda})]",
            "flow/libgpu.so": library(OLD) if cuda else b"\x7fELF",
        }
        return wheel(name, version, files=files)

    wheels = [
        flow("flow", "1", True),
        wheel("flow", "2"),
        flow("flow", "3", False),
        flow("flow-cpu", "3", False),
    ]
    assert among(wheels, f"flow {T4}").versions == {"flow": "1"}
    assert among(wheels, "flow --gpu none").versions == {"flow": "3"}
    assert among(wheels, f"flow-cpu {T4}").versions == {"flow-cpu": "3"}


def test_an_executable_stack_is_refused_from_glibc_2_41(among):
    wheels = [engine("1", name="engine_gpu"), engine("2", name="engine_gpu", flags=("-Wl,-z,execstack",))]
    assert among(wheels, f"engine-gpu {T4} --platform manylinux_2_40_x86_64").versions == {"engine-gpu": "2"}
    ran = among(wheels, f"engine-gpu==2 {T4} --platform manylinux_2_41_x86_64")
    assert (ran.code, "executable stack" in ran.err, "engine-gpu==1" in ran.err) == (3, True, True)


# The readers


@pytest.mark.parametrize("seed", range(12))
def test_the_end_of_a_stream_inflates_to_the_true_bytes_wherever_it_is_sure(seed):
    chance = random.Random(seed)
    words = [chance.randbytes(chance.randint(2, 12)) for _ in range(3000)]
    pieces = (
        b"".join(chance.choices(words, k=30_000)) if at % 3 else chance.randbytes(70_000)
        for at in range(1, 6)
    )
    plain = b"".join(pieces) + chance.randbytes(2000).hex().encode()
    packer = zlib.compressobj(chance.randint(1, 9), wbits=-15)
    packed = packer.compress(plain) + packer.flush()
    end = inflate_end(packed[-chance.randint(150_000, 250_000) :])
    assert end.exact(3000, 3000) == plain[-3000:]
    assert all(
        one == true
        for one, other, true in zip(end.one[::-1], end.other[::-1], plain[::-1], strict=False)
        if one == other
    )


def test_symbols_are_read_from_both_ends_of_a_library_that_patchelf_has_changed(tmp_path):
    (tmp_path / "blob").write_bytes(random.Random(0).randbytes(4_000_000))
    blob = f'asm(".section .rodata\\n.incbin \\"{tmp_path}/blob\\"\\n.text");'
    (path := tmp_path / "libops.so").write_bytes(shared(uses=(OLD_CALL, NEW_CALL), code=blob))
    succeed(libraries.program("patchelf"), "--set-rpath", "$ORIGIN" * 40, "--add-needed", "libc10.so", path)
    buffer, reads = io.BytesIO(), []
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "ops/libops.so")

    class Counted(InMemory):
        def read(self, start, length):
            reads.append(length)
            return super().read(start, length)

    contents = Archive(Counted(buffer.getvalue()))
    elf = Elf(contents.reader(shared_libraries(contents)[0]))
    assert sorted(elf.symbols(re.compile(rb"_Z|aoti"), defined=False)) == [
        OLD_CALL.encode(),
        NEW_CALL.encode(),
    ]
    assert sum(reads) < len(buffer.getvalue()) / 5


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_library_has_no_symbols_and_no_crash(seed):
    chance, whole = random.Random(seed), shared(uses=(OLD_CALL,), links=("libc10.so",))
    for _ in range(200):
        data = bytearray(whole[: chance.choice([len(whole), chance.randrange(len(whole))])])
        for _ in range(chance.randint(1, 8) if data else 0):
            data[chance.choice([chance.randrange(64), -chance.randrange(2000)]) % len(data)] = (
                chance.randrange(256)
            )
        elf = Elf(
            lambda start, length, data=data: (
                bytes(data[start : start + length]) if start + length <= len(data) else b""
            )
        )
        assert all(each.startswith(b"_Z") for each in elf.symbols(re.compile(b"_Z"), defined=False))
        assert (type(elf.sections), type(elf.loading.needed), type(elf.has_executable_stack)) == (
            dict,
            list,
            bool,
        )
