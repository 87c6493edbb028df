"""The set-up that users already have, the Python API, and the rest of the command line."""

import os
import ssl
import sys
from pathlib import Path

import pytest

import archpin as api
from archpin.settings.indexes import index_settings
from archpin.settings.options import PipOptions
from tests.support.running import ARCHPIN, succeed
from tests.support.server import Index
from tests.support.wheels import torch_wheel, wheel


@pytest.fixture
def shelves(index, monkeypatch):
    """Gives the URL of an index whose only package, `which`, has the given version."""
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("config").absolute()))

    def shelf(version):
        name, data = wheel("which", version)
        Path(f"shelf{version}/which").mkdir(parents=True)
        Path(f"shelf{version}/which/{name}").write_bytes(data)
        Path(f"shelf{version}/which/index.html").write_text(f'<a href="{name}">{name}</a>')
        return Path(f"shelf{version}").absolute().as_uri()

    return shelf


def test_the_order_of_precedence(resolve, shelves, monkeypatch):
    Path("r.txt").write_text("which\n")
    Path("pip.conf").write_text(f"[global]\nindex-url = {shelves('1')}\nno_index = false\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    assert resolve("-r r.txt").versions == {"which": "1"}
    stronger = [
        lambda url: Path("pip.conf").write_text(
            f"[install]\nindex_url = {url}\n{Path('pip.conf').read_text()}"
        ),
        lambda url: Path("uv.toml").write_text(f'[[index]]\nurl = "{url}"\ndefault = true\n'),
        lambda url: monkeypatch.setenv("PIP_INDEX_URL", url),
        lambda url: monkeypatch.setenv("UV_DEFAULT_INDEX", url),
        lambda url: Path("r.txt").write_text(f"-i {url}\nwhich\n"),
    ]
    for version, configure in enumerate(stronger, 2):
        configure(shelves(str(version)))
        assert resolve("-r r.txt").versions == {"which": str(version)}
    assert resolve(f"-r r.txt -i {shelves('0')}").versions == {"which": "0"}


def test_pips_extra_indexes_are_pooled_and_uvs_come_first(resolve, shelves, monkeypatch):
    low, high = shelves("1"), shelves("2")
    assert resolve(f"which -i {high} --extra-index-url {low}").versions == {"which": "2"}
    assert resolve("which --no-index -f shelf1/which").versions == {"which": "1"}
    monkeypatch.setenv("UV_INDEX", f"private={low}")
    assert resolve(f"which -i {high}").versions == {"which": "1"}


def test_a_private_index_turns_the_public_hosts_off():
    for options in (PipOptions(index_url="https://example.invalid/simple"), PipOptions(no_index=True)):
        settings = index_settings([options], {})
        assert [each.url for each in settings.frameworks] == [None, None]
        assert {index.url for index in settings.indexes} <= {options.index_url}
    assert index_settings([PipOptions()], {}).frameworks[0].url


def test_a_stray_cpu_index_never_beats_a_gpu_build(resolve, vendors, monkeypatch):
    name, data = torch_wheel("9.0", None)
    Path(name).write_bytes(data)
    monkeypatch.setenv("PIP_FIND_LINKS", ".")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{vendors.torch}/cpu")
    assert resolve("torch --gpu H100").versions["torch"] == "2.16.0"


def test_flags_beat_variables_which_beat_the_project(resolve, monkeypatch):
    Path("pyproject.toml").write_text('[tool.archpin]\ngpu = "P100"\n')
    monkeypatch.setenv("ARCHPIN_GPU", "")  # As an unset Docker ARG leaves it.
    assert resolve("torch").versions["torch"] == "2.7.1"
    monkeypatch.setenv("ARCHPIN_GPU", "V100")
    assert resolve("torch").versions["torch"] == "2.10.0"
    assert resolve("torch --gpu H100").versions["torch"] == "2.16.0"


def test_configured_constraints_apply(resolve, monkeypatch):
    Path("c.txt").write_text("numpy<2\n")
    monkeypatch.setenv("PIP_CONSTRAINT", "c.txt")
    assert resolve("numpy").versions == {"numpy": "1.26.4"}


def test_hashes_in_a_requirements_file_are_enforced(resolve, index):
    Path("r.txt").write_text(f"tqdm==4.70.2 \\\n  --hash=sha256:{'0' * 64}\n")
    ran = resolve("-r r.txt")
    assert (ran.code, "hash" in ran.err) == (3, True)
    Path("r.txt").write_text(
        f"tqdm==4.70.2 --hash=sha256:{index.listed['files', 'tqdm'][0]['sha256']}\nnumpy\n"
    )
    assert "none was given for numpy" in resolve("-r r.txt").err


def test_netrc_and_a_proxy(install, env, index, monkeypatch):
    index.login = "me:secret"
    Path("netrc").write_text("machine 127.0.0.1 login me password secret\n")
    monkeypatch.setenv("NETRC", str(Path("netrc").absolute()))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert install(f"tqdm --proxy {index.url}").code == 0
    assert "tqdm" in env.versions
    assert all(path.startswith("http://") for path, _ in index.log)


def test_certificates_and_trusted_hosts(install, resolve, env, published):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    succeed(*request.split(), "-subj", "/CN=ca", "-keyout", "ca.key", "-out", "ca.pem")
    leaf = "-subj /CN=index -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key"
    succeed(*request.split(), *leaf.split(), "-keyout", "key.pem", "-out", "cert.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    secure = Index(published, context)
    refused = resolve(f"tqdm -i {secure.simple}")
    assert (refused.code, "--cert" in refused.err) == (4, True)
    assert install(f"tqdm -i {secure.simple} --cert ca.pem").code == 0
    assert install(f"numpy -i {secure.simple} --trusted-host 127.0.0.1").code == 0
    secure.stop()
    assert set(env.versions) == {"tqdm", "numpy"}


@pytest.mark.parametrize("flag", ["--user", "--target=x", "--no-clean", "--platform", "--ignore-installed"])
def test_a_pip_flag_that_is_not_supported_is_refused_by_name(archpin, flag):
    ran = archpin(f"install tqdm {flag}")
    assert ran.code == 2
    assert flag.partition("=")[0] in ran.err


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("torch=2.0", "r.txt:2: 'torch=2.0' is not a valid requirement"),
        ("--frobnicate", "r.txt:2"),
        ("b @ file://[/p@v", "not a valid requirement"),
        ("./gone", "does not exist"),
        ("-r gone.txt", "Cannot read gone.txt"),
    ],
)
def test_a_bad_line_is_named(resolve, line, says):
    Path("r.txt").write_text(f"tqdm\n{line}\n")
    ran = resolve("-r r.txt")
    assert (ran.code, says in ran.err) == (2, True)


def test_the_api_resolves_installs_and_checks(env, index, capsys):
    assert api.detect().gpus == ()
    plan = api.resolve("torch", gpu="P100", driver=580, python_version="3.12")
    assert {package.name: package.version for package in plan.packages}["torch"] == "2.7.1"
    with pytest.raises(api.NothingFitsError, match="sm_60"):
        api.resolve("torch==2.10.0", gpu="P100")
    with pytest.raises(api.NoGpuError):
        api.resolve("torch")
    events = []
    done = api.install("torch", gpu=["V100"], python=env.path, validate=False, progress=events.append)
    assert "torch" in done.changed
    assert api.Event("step", "Installing with uv") in events
    assert not api.check(gpu="P100", python=env.path, static=True).ok
    assert api.check(gpu="P100", python=env.path, static=True, fix=True).ok
    with pytest.raises(api.ValidationError, match="archpin restore"):
        api.install("torch", gpu="P100", python=env.path)  # The stand-in torch cannot train.
    assert capsys.readouterr() == ("", "")


def test_a_notebook_is_told_to_restart(env, index):
    env.put(index, "numpy<2")
    program = "import sys, numpy, archpin; sys.modules['ipykernel'] = sys; print(archpin.install('numpy>2').restart_for)"
    outside = [entry for entry in sys.path if "site-packages" in entry] + [
        str(Path(api.__file__).parent.parent)
    ]
    (env.site / "archpin.pth").write_text("\n".join(outside))
    ran = succeed(
        env.python,
        "-c",
        program,
        env={**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
    )
    assert ran.out == "['numpy']\n"
    assert "Restart the notebook's kernel" in ran.err


def test_bash_completes_commands_and_options():
    script = succeed(*ARCHPIN, "completion", "bash").out
    for words, expected in (("archpin ins", "install inspect"), ("archpin lock --spl", "--split")):
        ask = f'COMP_WORDS=({words}); COMP_CWORD={words.count(" ")}; _archpin; echo "${{COMPREPLY[@]}}"'
        assert succeed("bash", "-c", f"{script}\n{ask}").out.strip() == expected
