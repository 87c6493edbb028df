"""Choices among the files of a release, and explanations that name the blocker. Wheels are in a folder."""

import collections
import itertools
import json
import random
import re
import shlex

import pytest
from packaging.requirements import Requirement

from tests.support.wheels import library, torch_wheel, wheel
from tests.support.world import NEW, OLD


def gpu_wheel(name, version, targets, cuda=12, requires=(), **more):
    isa = {11: (7, 8), 12: (8, 0), 13: (9, 0)}[cuda]
    return wheel(name, version, requires, {f"{name}/_C.so": library(targets, isa, links=cuda)}, **more)


def file_of(ran, name):
    assert ran.code == 0, ran.text
    return next(each["url"] for each in ran.json["packages"] if each["name"] == name).rpartition("/")[2]


def test_every_file_of_a_release_is_a_candidate(among):
    tags = ("py3-none-linux_x86_64", "py3-none-manylinux_2_17_x86_64")
    wheels = [gpu_wheel("ops", "1", "60 70", tag=tags[0]), gpu_wheel("ops", "1", "80 90", tag=tags[1])]
    for gpu, built in zip(("P100", "A100"), wheels, strict=True):
        assert file_of(among(wheels, f"ops --gpu {gpu} --platform manylinux_2_28_x86_64"), "ops") == built[0]


def test_a_pure_wheel_is_the_last_resort_and_comes_with_a_note(among):
    wheels = [gpu_wheel("kitchen", "2", NEW), wheel("kitchen", "2"), gpu_wheel("kitchen", "1", OLD)]
    assert among(wheels, "kitchen --gpu 'GTX 1080'").versions == {"kitchen": "1"}
    ran = among(wheels, "kitchen==2 --gpu 'GTX 1080'")
    assert (file_of(ran, "kitchen"), "pure-Python wheel" in ran.err) == (wheels[1][0], True)
    assert file_of(among(wheels, "kitchen==2 --gpu H100"), "kitchen") == wheels[0][0]


def test_two_packages_meet_at_a_major_that_neither_prefers(among):
    builds = [("aa", "2", 13), ("aa", "1", 11), ("bb", "2", 12), ("bb", "1", 11)]
    wheels = [gpu_wheel(name, version, "80 90", cuda) for name, version, cuda in builds]
    assert among(wheels, "aa bb --gpu A100").versions == {"aa": "1", "bb": "1"}


@pytest.mark.parametrize(
    ("worse", "better"), [("pt29cpu", "pt24cu124"), ("rocm6.2", "cu124"), ("pt29cu124", "pt210cu124")]
)
def test_labels_are_compared_by_what_they_mean(among, worse, better):
    wheels = [
        gpu_wheel("ext", f"1+{each}", NEW) if "cu" in each else wheel("ext", f"1+{each}")
        for each in (worse, better)
    ]
    assert among(wheels, "ext --gpu H100").versions == {"ext": f"1+{better}"}


@pytest.mark.parametrize(
    ("version", "cuda", "abi"),
    [
        ("2.5.1", "12.4", "false"),
        ("2.6.0", "12.4", "false"),
        ("2.6.0", "12.6", "true"),
        ("2.7.1", "12.6", "true"),
    ],
)
def test_an_extension_gets_the_abi_of_its_torch(among, version, cuda, abi):
    label = f"cu12torch{version[:3]}cxx11abi"
    wheels = [gpu_wheel("ext", f"1+{label}{each}", NEW, requires=["torch"]) for each in ("true", "false")]
    ran = among([*wheels, torch_wheel(version, cuda, NEW)], "ext --gpu H100")
    assert ran.versions["ext"] == f"1+{label}{abi}"


def test_an_invalid_requirement_in_an_extra_rejects_the_release(among):
    wheels = [
        wheel("app", "2", ["numpy>=1.*; extra == 'x'"]),
        wheel("app", "1", ["numpy; extra == 'x'"]),
        wheel("numpy", "2"),
    ]
    assert among(wheels, "app[x]").versions == {"app": "1", "numpy": "2"}
    ran = among(wheels, "app[x]==2")
    assert (ran.code, "numpy>=1.*" in ran.err, "is not valid" in ran.err) == (3, True, True)
    assert among(wheels, "app").versions == {"app": "2"}


def test_a_bystander_is_not_named_as_a_cause(among):
    wheels = [
        *(wheel("numpy", version) for version in ("1.20", "1.23", "1.26")),
        wheel("flow", "1", ["numpy<1.24", "h5py", "torchy"]),
        wheel("h5py", "1", ["numpy>=1.21"]),
        gpu_wheel("torchy", "2", NEW, requires=["numpy>=1.26"]),
        gpu_wheel("torchy", "1", NEW),
    ]
    [rejected] = among(wheels, "flow --gpu H100 -v").json["rejected"]
    assert ("flow 1 needs numpy<1.24" in rejected["reason"], "h5py" in rejected["reason"]) == (True, False)


def test_the_blocker_comes_first_and_can_be_accepted(resolve, index):
    index.add(gpu_wheel("kitchen", "2", NEW))
    ran = resolve("torch torchvision numpy kitchen --gpu P100")
    lines = ran.err.splitlines()
    assert (ran.code, "Nothing fits kitchen on" in lines[0], "kitchen 2: no code" in lines[1]) == (
        3,
        True,
        True,
    )
    assert ("torch" in ran.err, "--accept kitchen" in ran.err) == (False, True)
    ran = resolve("torch torchvision numpy kitchen --gpu P100 --accept Kitchen")
    assert (ran.versions["kitchen"], ran.versions["torch"], "because of --accept" in ran.err) == (
        "2",
        "2.7.1",
        True,
    )


def test_an_accepted_package_is_installed_and_passes_check_with_a_warning(archpin, env, index):
    index.add(gpu_wheel("kitchen", "2", NEW))
    target = f"--gpu P100 --python {env}"
    assert archpin(f"install kitchen --accept kitchen {target}").code == 0
    ran = archpin(f"check --static --accept kitchen {target}")
    assert (ran.code, "warning: kitchen 2 cannot use the GPU" in ran.text) == (0, True)
    assert archpin(f"check --static {target}").code == 1


def test_a_yanked_gpu_release_is_listed_as_passed_over(resolve, index):
    index.add(gpu_wheel("ops", "1", NEW))
    index.add(gpu_wheel("ops", "2", NEW), yanked=True)
    assert [(each["version"], each["reason"]) for each in resolve("ops --gpu H100").json["rejected"]] == [
        ("2", "it has been yanked")
    ]


def test_a_pure_release_follows_a_compiled_one_that_has_no_device_code(among):
    torches = [torch_wheel("2.11.0", "13.0", NEW), torch_wheel("2.9.1", "12.8", NEW)]
    compiled = wheel("serve", "2", ["torch==2.11.0"], {"serve/router.so": b"\x7fELF"})
    ran = among([*torches, compiled, wheel("serve", "1", ["torch==2.9.1"])], "serve --gpu H100 --driver 550")
    assert ran.versions == {"serve": "1", "torch": "2.9.1+cu128"}
    kernels = [gpu_wheel("ops", "2", NEW, 13, ["torch==2.11.0"]), wheel("ops", "0.0.1")]
    ran = among(kernels, "ops --gpu H100 --driver 550")
    assert (ran.code, "driver 580" in ran.err, "--accept" in ran.err) == (3, True, False)


def test_another_python_is_no_remedy_if_it_only_drops_the_framework(among):
    wheels = [wheel("serve", "2", ["torch; python_version < '3.14'"]), torch_wheel("2.9.0", "12.8", NEW)]
    ran = among(wheels, "serve --gpu P100 --python-version 3.12")
    assert (ran.code, "Python 3.14" in ran.err) == (3, False)


def test_a_cudnn_inside_torch_is_judged_too(among):
    def build(version, name, targets):
        files = {
            "torch/version.py": f"__version__ = '{version}+cu118'\ncuda = '11.8'\n",
            "torch/lib/torch_python.dll": b"MZ\0sm_37 sm_50 sm_60 sm_90\0",
            f"torch/lib/{name}": library(targets, (7, 8)),
        }
        return wheel("torch", f"{version}+cu118", files=files, tag="py3-none-win_amd64")

    wheels = [
        build("2.7.1", "cudnn_ops64_9.dll", OLD),
        build("2.3.1", "cudnn_ops_infer64_8.dll", f"35 {OLD}"),
    ]
    assert among(wheels, "torch --gpu K80 --platform win_amd64").versions == {"torch": "2.3.1+cu118"}
    assert among(wheels, "torch --gpu P100 --platform win_amd64").versions == {"torch": "2.7.1+cu118"}


@pytest.mark.parametrize(
    ("gpu", "driver", "warns"),
    [("GTX 1080", "581.80", False), ("GTX 1080", "591.44", True), ("K80", "475.14", False)],
)
def test_a_windows_driver_belongs_to_its_branch(among, gpu, driver, warns):
    ran = among([wheel("app", "1")], f"app --gpu '{gpu}' --driver {driver} --platform win_amd64")
    assert (ran.code, "Drivers after" in ran.err) == (0, warns)


def test_a_glibc_wheel_does_not_fit_musl(resolve, vendors):
    vendors.add(torch_wheel("1.13.1", "11.7", OLD, tag="py3-none-linux_x86_64"), "whl/cu117")
    assert resolve("torch==1.13.1 --gpu V100 --platform manylinux_2_28_x86_64").code == 0
    ran = resolve("torch --gpu V100 --platform musllinux_1_2_x86_64")
    assert (ran.code, "built for glibc" in ran.err) == (3, True)


def test_a_jetson_is_sent_to_its_own_builds(among):
    cpu = torch_wheel("2.9.0", None, tag="py3-none-manylinux_2_28_aarch64", label=False)
    line = "torch --gpu sm_87 --driver 540 --platform manylinux_2_35_aarch64"
    ran = among([cpu], line)
    assert (ran.code, "JetPack" in ran.err, "--torch-index" in ran.err) == (3, True, False)
    own = torch_wheel("2.9.0", "12.6", "87", tag="py3-none-linux_aarch64", label=False)
    assert file_of(among([own], line), "torch") == own[0]


def test_an_old_compat_libcuda_is_named(on_gpus, fake_driver, tmp_path, env):
    compat = tmp_path / "compat"
    compat.mkdir()
    (compat / "libcuda.so.535.54.03").write_bytes((fake_driver / "libcuda.so.1").read_bytes())
    (compat / "libcuda.so.1").symlink_to("libcuda.so.535.54.03")
    machine = {
        "driver": "580.105.08",
        "cuda": 12020,
        "FAKE_CUINIT": 803,
        "LD_LIBRARY_PATH": f"{compat}:{fake_driver}",
    }
    ran = on_gpus("H100:9:0:ok", "resolve torch --format json", **machine)
    assert (ran.versions["torch"], f"{compat}/libcuda.so.535.54.03" in ran.err) == ("2.16.0", True)
    ran = on_gpus("H100:9:0:ok", f"check --static --python {env}", **machine)
    assert (ran.code, f"take {compat} out of" in ran.text, "eboot" in ran.text) == (1, True, False)


Built = collections.namedtuple("Built", "name version targets cuda needs python")


def brute_force(table, asked, gpu, driver):
    """Every plan there is, for Python 3.12."""
    runs = [
        each
        for each in table
        if not each.python and (gpu == "A100" or each.targets == OLD) and (each.cuda == 12 or driver == 580)
    ]
    names = {each.name for each in runs}
    for picks in itertools.product(
        *([None, *(each for each in runs if each.name == name)] for name in names)
    ):
        chosen = {each.name: each for each in picks if each}
        needs = [
            Requirement(line) for line in (*asked, *(line for each in chosen.values() for line in each.needs))
        ]
        if (
            {need.name for need in needs} == chosen.keys()
            and len({each.cuda for each in chosen.values()}) == 1
            and all(chosen[need.name].version in need.specifier for need in needs)
        ):
            yield {name: each.version for name, each in chosen.items()}


def followed(remedy, asked, options):
    """The command line that a remedy asks for."""
    if match := re.match(r"(--accept \w+|--allow-unsupported)", remedy):
        return asked, f"{options} {match[1]}"
    if match := re.match(r"driver ([\d.]+) or newer", remedy):
        return asked, f"{options} --driver {match[1]}"
    if match := re.match(r"Python (\S+)", remedy):
        return asked, f"{options} --python-version {match[1]}"
    pins = {Requirement(each).name: each for each in remedy.partition(", the nearest")[0].split()}
    return [pins.get(Requirement(each).name, each) for each in asked], options


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(16))
def test_plans_agree_with_brute_force_and_blockers_are_minimal_and_remedies_work(among, seed):
    rng, names, wheels = random.Random(seed), ["aa", "bb", "cc", "dd", "ee"], []
    table = []

    def line(others):
        return rng.choice(others) + rng.choice(["", "", ">=2", "<3", "==3", "==1"])

    for at, name in enumerate(names):
        for version in "123":
            needs = [line(names[at + 1 :]) for _ in range(rng.randrange(2) if names[at + 1 :] else 0)]
            python = rng.choice([None, None, None, ">=3.13"])
            built = Built(name, version, rng.choice([OLD, NEW]), rng.choice([12, 12, 13]), needs, python)
            table.append(built)
            wheels.append(gpu_wheel(*built[:5], python=python))
    failures = 0
    for _ in range(20):
        asked = [line([name]) for name in rng.sample(names, 3)]
        gpu, driver = rng.choice(["V100", "A100"]), rng.choice([550, 580])
        options = f"--gpu {gpu} --driver {driver} --python-version 3.12"
        ran = among(wheels, f"{shlex.join(asked)} {options}")
        plans = list(brute_force(table, asked, gpu, driver))
        assert ran.code == (0 if plans else 3)
        if plans:
            assert ran.versions in plans
            continue
        failures, error = failures + 1, json.loads(ran.out)
        blockers = re.match(r"Nothing fits (.*?) on ", error["error"])[1].split(", ")
        assert among([], f"{shlex.join(blockers)} {options}").code == 3
        for at in range(len(blockers) if blockers[1:] else 0):
            assert among([], f"{shlex.join(blockers[:at] + blockers[at + 1 :])} {options}").code == 0
        for remedy in "\n".join(error["hints"]).partition("What would work:\n")[2].splitlines():
            changed, flags = followed(remedy.strip(), asked, options)
            assert among([], f"{shlex.join(changed)} {flags}").versions.keys() >= {
                Requirement(each).name for each in asked
            }
    assert failures
