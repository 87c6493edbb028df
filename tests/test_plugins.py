"""A made-up vendor and a made-up framework, and the rule that keeps the real ones out of the core."""

import json
import re
from pathlib import Path

import pytest

import archpin as api
from archpin import registry, toml
from archpin.model.builds import Build
from archpin.model.facts import DeviceCode, Facts, Sample, Survey
from archpin.model.findings import Finding
from archpin.model.hardware import Gpu
from archpin.model.verdicts import Reason, Status, Verdict, native
from archpin.plugins.interfaces import Framework, Generation, Vendor
from archpin.plugins.packages import PackageRules
from archpin.resolver.model import Need
from archpin.wheels.archive import LIBRARY, read_small
from tests.support.wheels import wheel


class Acme(Vendor):
    """Its libraries say "SPARK 3 ax1 ax2": the runtime's major, and the GPUs that they have code for."""

    name, title, runtime, runtime_title, hiding_variable = "acme", "Acme", "spark", "Spark", "ACME_GPUS"

    def gpu_named(self, text):
        match = re.fullmatch(r"Anvil(\d)", text)
        return Gpu(text, (int(match[1]), 0), self.name) if match else None

    def architecture(self, capability):
        return f"ax{capability[0]}"

    def generations(self):
        return {(number, 0): Generation(f"Anvil {number}") for number in (1, 2, 3)}

    def read_label(self, label, build):
        match = re.fullmatch(r"spark(\d)", label)
        return build._replace(runtime="spark", version=(int(match[1]),)) if match else build

    def survey(self, contents, *, hinted):
        texts = {
            each.name: read_small(contents, each, 9999).decode("latin-1") for each in contents.find(LIBRARY)
        }
        found = {name: re.match(r"SPARK (\d) (.*)", text) for name, text in texts.items()}
        return Survey(
            tuple(Sample(name, {each[2]: 1}, links=int(each[1])) for name, each in found.items() if each)
        )

    def conclude(self, survey):
        if not survey.samples:
            return Facts()
        targets, runtime = tuple(" ".join(survey.samples[0].counts).split()), (survey.samples[0].links,)
        return Facts((DeviceCode(targets),), runtime=runtime, linked=True, targets=targets)

    def judge(self, facts, gpu, driver):
        if gpu.architecture in facts.targets:
            return native(gpu.architecture)
        missing = Verdict(Status.CANNOT, f"no code for {gpu}", (), " ".join(facts.targets), Reason.NO_CODE)
        return missing if facts.code else None


class LoomRules(PackageRules):
    framework = "loom"

    def role(self, name):
        return "framework" if name == "loom" else "companion"

    def needs(self, release, context):
        if release.name == "loom-yarn":
            yield Need("loom", build=Build("spark", release.properties.version), why="they share a runtime")


class Loom(Framework):
    name, title, companions = "loom", "Loom", ("loom-yarn",)

    def rules_for(self, package):
        return LoomRules() if package in ("loom", "loom-yarn") else None

    def audit(self, env, *, thorough):
        if "loom" in env.packages and env.environ.get("LOOM_OFF"):
            yield Finding("error", "loom", "LOOM_OFF keeps Loom on the CPU.", "unset LOOM_OFF")

    def train(self, env, capabilities, *, full):
        script = Path("weave.py").absolute()
        script.write_text(
            "def checks(settings):\n yield 'the CPU', 'training', lambda: __import__('loom').SAYS"
        )
        return env.exercise("loom", script, {})


@pytest.fixture
def acme(index):
    def add(name, version, code, requires=()):
        module = name.replace("-", "_")
        files = {f"{module}/__init__.py": "SAYS = 'woven'", f"{module}/lib.so": f"SPARK {code}"}
        index.add(wheel(name, version, requires, files))

    add("loom", "3+spark4", "4 ax3")
    add("loom", "2+spark4", "4 ax2 ax3")
    add("loom", "2+spark3", "3 ax1 ax2")
    add("loom-yarn", "1+spark3", "3 ax1 ax2", ["loom"])
    add("dye", "2", "4 ax2 ax3")
    add("dye", "1", "3 ax1 ax2")
    with registry.including([Acme()], [Loom()]):
        yield


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("loom --gpu Anvil3", {"loom": "3+spark4"}),
        ("loom dye --gpu Anvil2", {"loom": "2+spark4", "dye": "2"}),
        ("loom --gpu Anvil1,Anvil2", {"loom": "2+spark3"}),
        ("dye loom-yarn --gpu Anvil2", {"loom": "2+spark3", "loom-yarn": "1+spark3", "dye": "1"}),
    ],
)
def test_they_resolve(acme, resolve, asked, expected):
    assert resolve(asked).versions == expected


def test_their_refusals_are_in_their_own_words(acme, resolve):
    assert "no code for Anvil3 (ax3)" in resolve("loom-yarn --gpu Anvil3").err
    assert "only one Spark major" in resolve("loom-yarn dye==2 --gpu Anvil2").err
    assert "several vendors" in resolve("loom --gpu Anvil2,H100").err
    assert resolve("torch --gpu P100").versions["torch"] == "2.7.1"


def test_they_lock_and_the_lock_keeps_its_target(acme, archpin, env):
    assert archpin("lock loom dye --gpu Anvil1 -o pylock.toml").code == 0
    about = toml.loads(Path("pylock.toml").read_text())["tool"]["archpin"]
    assert (about["runs-on"], about["targets"][0]["vendor"]) == (["ax1", "ax2"], "acme")
    ran = archpin(f"install -r pylock.toml --python {env}")
    assert (env.versions, "loom trained 3 steps on the CPU: woven" in ran.text) == (
        {"loom": "2+spark3", "dye": "1"},
        True,
    )
    assert archpin(f"install -r pylock.toml --gpu Anvil3 --python {env}").code == 3


def test_they_are_audited_and_repaired(acme, archpin, env, index, monkeypatch):
    env.put(index, "loom")
    line = f"check --gpu Anvil1 --python {env}"
    monkeypatch.setenv("LOOM_OFF", "1")
    found = [each["message"] for each in json.loads(archpin(f"{line} --format json").out)["findings"]]
    assert found == [
        "loom 3+spark4 cannot use the GPU: no code for Anvil1 (ax1). It was built for: ax3.",
        "LOOM_OFF keeps Loom on the CPU.",
    ]
    monkeypatch.delenv("LOOM_OFF")
    assert (archpin(f"{line} --fix").code, env.versions) == (0, {"loom": "2+spark3"})


#: Names that users type or read, in archpin's options and results and in uv's settings.
PROMISED = re.compile(r"(torch|jax)[_-]index|torch_backend|\bcuda: str \| None")
#: The list of plug-ins, and the texts that say what archpin is for.
EXEMPT = {"registry.py", "cli/parser.py", "__init__.py"}


def test_the_core_names_no_vendor_and_no_framework():
    root = Path(api.__file__).parent
    files = {path.relative_to(root).as_posix(): path for path in root.rglob("*.py")}
    core = [name for name in files if not name.startswith(("vendors/", "frameworks/")) and name not in EXEMPT]
    naming = [
        f"{name}: {line.strip()}"
        for name in core
        for line in files[name].read_text().splitlines()
        if re.search(r"torch|jax|cuda|cudnn|nvidia|nvml|triton|ptxas", PROMISED.sub("", line), re.IGNORECASE)
    ]
    assert (naming, len(core) > 100) == ([], True)
