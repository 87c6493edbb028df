"""archpin goes on working in an environment where it has installed other versions of its own libraries."""

import os
import shutil
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import archpin
from tests.support.running import spawn, succeed
from tests.support.wheels import wheel

OLD = ["requests==2.28.1", "urllib3==1.26.12", "packaging==23.2", "uv==0.1", "pip==9", "nvidia-ml-py3"]


@pytest.fixture
def shared(env, index):
    """An environment with archpin in it, as `pip install` leaves it. The old libraries do not even import."""
    pending, done = ["archpin"], set()
    while pending:
        found = metadata.distribution(pending.pop())
        if found.name not in done:
            done.add(found.name)
            required = map(Requirement, found.requires or ())
            pending += [
                each.name for each in required if not each.marker or each.marker.evaluate({"extra": ""})
            ]
            for file in (file for file in found.files if file.locate().exists()):
                copy = Path(os.path.normpath(env.site / file))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), copy)
    (env.site / "source.pth").write_text(str(Path(archpin.__file__).parent.parent))
    for name, _, version in (line.partition("==") for line in OLD):
        path = f"{name}/__init__.py" if version else "pynvml.py"
        index.add(wheel(name, version or "7.352.0", files={path: "raise RuntimeError('too old')"}))
    return env


@pytest.mark.thorough
def test_archpin_survives_old_versions_of_its_libraries(shared):
    def run(line):
        return succeed(shared.python, "-m", "archpin", *line.split())

    before = shared.versions
    assert "archpin 0" not in run(f"install --no-validate {' '.join(OLD)}").text
    assert "too old" in spawn(shared.python, "-c", "import requests").err
    assert "No GPU" in run("detect").out
    run("install tqdm --installer pip")
    program = (
        "import archpin, sys; archpin.install('numpy'); print(archpin.resolve('scipy').packages[0].name); "
        "assert not {'requests', 'packaging'} & set(sys.modules)"
    )
    assert succeed(shared.python, "-c", program).out == "scipy\n"
    for _ in range(3):
        run("restore")
    assert shared.versions == before
    assert not list(shared.site.glob(".archpin*"))


@pytest.mark.thorough
def test_libraries_that_another_installer_replaced_are_named(shared, index):
    shared.put(index, "packaging==23.2")
    ran = spawn(shared.python, "-m", "archpin", "resolve", "tqdm")
    assert (ran.code, "Traceback" in ran.err, "packaging>=" in ran.err) == (1, False, True)
