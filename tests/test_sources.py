"""A package comes from where the user's own tool would take it."""

import time
from pathlib import Path

import pytest

from tests.support.server import Index
from tests.support.wheels import library, project, save, torch_wheel, wheel
from tests.support.world import OLD

EXPLICIT = '[[tool.uv.index]]\nname = "corp"\nurl = "{corp}"\nexplicit = true\n'
TIE = '[tool.uv.sources]\ncorp = {{ index = "corp" }}\n'
WORKSPACE = '[tool.uv.workspace]\nmembers = ["packages/*"]\n'
APP = '[project]\nname = "app"\nversion = "1"\ndependencies = ["corp", "tqdm"]\n'
POETRY = '[tool.poetry]\nname = "app"\n[tool.poetry.dependencies]\ntqdm = "*"\n'
POETRY_SOURCE = '[[tool.poetry.source]]\nname = "corp"\nurl = "{corp}"\n'
PDM_SOURCE = '[[tool.pdm.source]]\nname = "corp"\nurl = "{corp}"\n'


def write(path, text, corp=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text.format(corp=corp.simple) if corp else text)


@pytest.mark.parametrize("line", ["-e .", ".", "-r pyproject.toml", "-r r.txt"])
def test_the_sources_of_a_local_project(resolve, corp, line):
    project(".", "app", "1", ["corp"], (TIE + EXPLICIT).format(corp=corp.simple))
    write("r.txt", "-e .\n")
    assert resolve(line).versions["corp"] == "1.0"


@pytest.mark.parametrize(("root", "member"), [(TIE + EXPLICIT, ""), (EXPLICIT, TIE), ("", TIE + EXPLICIT)])
@pytest.mark.parametrize("line", ["-r pyproject.toml", "-e ../sibling"])
def test_a_workspace_member_and_its_sibling(resolve, corp, monkeypatch, root, member, line):
    write("pyproject.toml", WORKSPACE + root, corp)
    project("packages/lib", "lib", "1", ["corp"], member.format(corp=corp.simple))
    project("packages/sibling", "sibling", "1", ["lib"], "[tool.uv.sources]\nlib = { workspace = true }\n")
    monkeypatch.chdir("packages/sibling")
    versions = resolve(line).versions
    assert (versions["corp"], versions["lib"]) == ("1.0", "1")


def test_uvs_system_file_and_its_variable_over_a_project(resolve, corp, index, tmp_path, monkeypatch):
    write(tmp_path / "system/uv/uv.toml", '[[index]]\nurl = "{corp}"\n', corp)
    assert resolve("corp").versions == {"corp": "1.0"}
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    assert resolve("corp").versions == {"corp": "99.0"}
    project(".", "app", "1", ["corp"], f'[[tool.uv.index]]\nurl = "{index.simple}"\ndefault = true\n')
    monkeypatch.setenv("UV_DEFAULT_INDEX", corp.simple)
    assert resolve("-r pyproject.toml").versions == {"corp": "1.0"}


def test_an_index_url_line_resets_the_extra_indexes_and_the_last_one_wins(resolve, corp, index, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index.simple)
    write("inner.txt", "--index-url {corp}\n", corp)
    for text in (
        "-i {corp}\ncorp\n",
        f"-i {index.simple}\n-r inner.txt\ncorp\n",
        f"--extra-index {index.simple}\n-r inner.txt\ncorp",
    ):
        write("r.txt", text, corp)
        assert resolve("-r r.txt").versions == {"corp": "1.0"}
    write("r.txt", "corp -i {corp}\n", corp)
    assert "pip ignores --index-url after a requirement" in resolve("-r r.txt").err


@pytest.mark.parametrize(
    ("text", "version"),
    [
        (
            POETRY
            + 'corp = {{ version = "*", source = "corp" }}\n'
            + POETRY_SOURCE
            + 'priority = "explicit"\n',
            "1.0",
        ),
        (
            APP
            + '[tool.poetry.dependencies]\ncorp = {{ source = "corp" }}\n'
            + POETRY_SOURCE
            + 'priority = "explicit"\n',
            "1.0",
        ),
        (POETRY + 'corp = "*"\n' + POETRY_SOURCE, "1.0"),
        (POETRY + 'corp = "*"\n' + POETRY_SOURCE + 'priority = "supplemental"\n', "99.0"),
        (POETRY + 'corp = "^1"\n' + POETRY_SOURCE + 'priority = "supplemental"\n', "1.0"),
        (POETRY + 'corp = "*"\n' + POETRY_SOURCE + '[[tool.poetry.source]]\nname = "PyPI"\n', "99.0"),
        (APP + PDM_SOURCE + 'include_packages = ["co*"]\n', "1.0"),
        (APP + PDM_SOURCE.replace('"corp"', '"pypi"'), "1.0"),
        (APP + PDM_SOURCE, "99.0"),
    ],
)
def test_the_sources_of_poetry_and_pdm(resolve, corp, text, version):
    corp.add(wheel("tqdm", "1.0"))
    write("pyproject.toml", text, corp)
    assert resolve("-r pyproject.toml").versions["corp"] == version


@pytest.mark.parametrize(
    ("tables", "flags", "code", "says"),
    [
        (TIE, "", 2, "'corp', which is not defined"),
        (TIE + EXPLICIT, "--no-index", 2, "tied to an index"),
        (TIE + EXPLICIT, "corp>2", 3, "no release of corp"),
        ('[tool.uv.sources]\ncorp = "corp"\n', "", 2, "is not a table"),
    ],
)
def test_a_tie_that_cannot_be_honoured_is_refused(resolve, corp, tables, flags, code, says):
    write("pyproject.toml", APP + tables, corp)
    ran = resolve(f"-r pyproject.toml {flags}")
    assert (ran.code, says in ran.err) == (code, True)


def test_torch_that_is_tied_to_an_index_comes_from_there(archpin, resolve, corp, vendors):
    corp.add(torch_wheel("2.5.0", "12.4", OLD, label=False))
    write(
        "pyproject.toml", APP.replace('"corp"', '"torch"') + TIE.replace("corp =", "torch =") + EXPLICIT, corp
    )
    assert resolve("-r pyproject.toml --gpu P100").versions["torch"] == "2.5.0"
    assert archpin("pin pyproject.toml --gpu P100").code == 0
    assert "pytorch" not in Path("pyproject.toml").read_text()
    assert not vendors.requests("^/whl/")
    tables = TIE.replace("corp =", "torch =").format() + EXPLICIT.format(corp=f"{vendors.torch}/cu128")
    write("pyproject.toml", APP.replace('"corp"', '"torch"') + tables)
    assert resolve("-r pyproject.toml --gpu H100").versions["torch"] == "2.11.0+cu128"
    assert resolve("-r pyproject.toml --gpu P100").versions["torch"] == "2.14.1+cu126"


@pytest.mark.parametrize("installer", ["uv", "pip"])
@pytest.mark.thorough
def test_a_build_takes_its_own_requirements_from_the_same_sources(install, env, corp, monkeypatch, installer):
    corp.login = "me:s3cr3t"
    monkeypatch.setenv("UV_INDEX", corp.simple.replace("//", "//me:s3cr3t@"))
    folder = project("src", "app", "1")
    write(folder / "pyproject.toml", (folder / "pyproject.toml").read_text().replace("[]", '["corp"]'))
    write(
        folder / "backend.py",
        "import corp\nassert corp.VERSION == '1.0'\n" + (folder / "backend.py").read_text(),
    )
    ran = install(f"./src --installer {installer}")
    assert (ran.code, env.versions) == (0, {"app": "1"}), ran.text


def test_an_index_that_answers_403_is_treated_as_its_own_tool_does(resolve, corp, monkeypatch):
    corp.fail("/tqdm/", 403)
    assert resolve(f"tqdm --extra-index-url {corp.simple}").code == 0
    write("uv.toml", '[[index]]\nurl = "{corp}"\n', corp)
    assert resolve("tqdm").code == 4
    write("uv.toml", '[[index]]\nurl = "{corp}"\nignore-error-codes = [403]\n', corp)
    assert resolve("tqdm corp").versions == {"tqdm": "4.70.2", "corp": "1.0"}


def test_a_pytorch_index_line_serves_other_projects_but_not_its_stale_copies(archpin, resolve, vendors, env):
    vendors.add(wheel("flash-attn-3", "3.0.0", files={"fa/_C.so": library("90")}), "whl/cu126")
    vendors.add(wheel("torchrec", "1.2.0+cu126"), "whl/cu126")
    vendors.add(wheel("torchrec", "1.2.0"))
    vendors.add(wheel("tqdm", "99.0"), "whl/cu126")
    write("r.txt", f"--extra-index-url {vendors.torch}/cu126\nflash-attn-3\ntorchrec==1.2.0+cu126\ntqdm\n")
    expected = {"flash-attn-3": "3.0.0", "torchrec": "1.2.0+cu126", "tqdm": "4.70.2"}
    assert resolve("-r r.txt --gpu H100").versions == expected
    assert archpin("pin r.txt --gpu H100").code == 0
    env.put(vendors, "-r", "r.txt")
    assert env.versions == expected


def test_the_pytorch_indexs_download_host_is_blocked(archpin, install, resolve, vendors, env):
    blocked = Index()
    blocked.fail("", 403)
    vendors.listed["whl", "torch"] = [row | {"host": blocked.url} for row in vendors.listed["whl", "torch"]]
    assert install("torch --gpu P100").code == archpin("lock torch --gpu P100").code == 0
    assert env.versions["torch"] == "2.14.1+cu126"
    assert blocked.url not in Path("pylock.toml").read_text()
    vendors.fail(r"^/whl/.*\.whl", 403)
    ran = resolve("torch --gpu P100")
    assert (ran.versions["torch"], "may be there" in ran.err, "credentials" in ran.err) == (
        "2.7.1",
        True,
        False,
    )
    assert archpin("lock torch --gpu P100").code == 4
    blocked.stop()


@pytest.mark.thorough
@pytest.mark.parametrize("flags", ["", "--timeout 60"])
def test_a_slow_pytorch_index(resolve, vendors, flags):
    vendors.fail("^/whl/torch/", lambda _: time.sleep(5) or False)
    assert resolve(f"torch --gpu P100 {flags}").versions["torch"] == "2.14.1+cu126"


def test_jaxs_other_pages_are_kept(archpin, resolve, vendors):
    url = vendors.add(wheel("jaxlib", "0.13.0.dev1", ["numpy"]), "nightly")
    vendors.fail(
        "jax_nightly_releases",
        lambda handler: handler.send(200, f'<a href="{url}">x</a>'.encode(), "text/html"),
    )
    line = "-f https://storage.googleapis.com/jax-releases/jax_nightly_releases.html\n"  # It is read from the mirror.
    write("r.txt", f"{line}jaxlib>=0.13.0.dev0\ntorch\n")
    assert resolve("-r r.txt --gpu H100").versions["jaxlib"] == "0.13.0.dev1"
    assert archpin("pin r.txt --gpu H100").code == 0
    assert Path("r.txt").read_text().startswith(line)


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.thorough)])
def test_a_wheel_whose_name_has_a_longer_label_than_its_metadata(install, env, index, installer):
    name, data = wheel("jetson", "2.5.0a0+872d972e41.nv24.8")
    index.add((name.replace("nv24.8", "nv24.08.17622132"), data))
    ran = install(f"jetson==2.5.0a0 --installer {installer}")
    assert (ran.code, list(env.versions), list(env.site.glob("*/direct_url.json"))) == (0, ["jetson"], []), (
        ran.text
    )


def test_a_folder_on_another_host_is_not_taken_for_a_local_one(resolve):
    folder = save(wheel("corp", "1.0"), "wheels").parent
    assert resolve(f"corp -f file://localhost{folder}").code == 0
    ran = resolve(f"tqdm -f file://server{folder}")
    assert (ran.code, "another host" in ran.err) == (2, True)


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.thorough)])
def test_the_options_of_a_requirements_file_are_pips(install, env, index, installer):
    for name in ("early", "late"):
        index.add(wheel(name, "1.0"))
        index.add(wheel(name, "2.0rc1"))
    folder = project("src", "app", "1")
    check = "    assert config_settings == {'speed': 'fast'}\n    open("
    write(folder / "backend.py", (folder / "backend.py").read_text().replace("    open(", check))
    write(
        "r.txt",
        "--all-releases :all:\n--only-final late\nearly\nlate\n-e ./src --config-settings speed=fast\n",
    )
    ran = install(f"-r r.txt --installer {installer}")
    assert env.versions == {"early": "2.0rc1", "late": "1.0", "app": "1"}, ran.text
