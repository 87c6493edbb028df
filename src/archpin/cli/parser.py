"""The command line's grammar. It imports nothing heavy, so that --help is instant."""

from __future__ import annotations

import argparse
from typing import Any, NoReturn

from archpin import __version__
from archpin.errors import UsageError

#: pip's options that archpin does not have, with what to do instead.
_REFUSED = {
    (
        "--target",
        "-t",
        "--prefix",
        "--root",
        "--user",
        "--src",
    ): "Make a virtual environment and pass it with --python.",
    ("--ignore-installed", "-I"): "Use --force-reinstall.",
    ("--report",): "Use --format json.",
    (
        "--use-pep517",
        "--check-build-dependencies",
    ): "Build the wheel with pip first, and install that.",
    ("--implementation", "--abi"): "Use --python-version, such as 3.14t, and --platform.",
    ("--progress-bar",): "Progress is drawn only on a terminal. -q silences it.",
    (
        "--ignore-requires-python",
        "--isolated",
        "--use-feature",
        "--use-deprecated",
        "--log",
        "--exists-action",
    ): "",
}
#: These ask pip for what archpin does anyway.
_ALREADY_SO = (
    "--disable-pip-version-check",
    "--no-warn-script-location",
    "--no-color",
    "--no-python-version-warning",
)

_EPILOG = """\
examples:
  archpin install torch torchvision            for the GPU in this machine
  archpin install torch --gpu T4 --driver 535  in a Dockerfile
  archpin check --fix                          after "no kernel image..."
  archpin lock torch --gpu V100,A100           for a cluster
"""


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message[0].upper() + message[1:] + ".", [f"See: {self.prog} --help"])


def _switch(group: Any, *names: str, help: str, **settings: Any) -> None:
    group.add_argument(*names, action="store_true", default=None, help=help, **settings)


def _many(group: Any, *names: str, metavar: str, help: str, **settings: Any) -> None:
    group.add_argument(*names, action="append", default=[], metavar=metavar, help=help, **settings)


def _start_of_day(text: str) -> str:
    """pip takes a date for the start of that day, and uv for its end."""
    return f"{text}T00:00" if len(text) == len("2023-06-30") else text


def _requests(parser: Parser) -> None:
    parser.add_argument("requirements", nargs="*", metavar="REQ", help="a package, URL or folder, as for pip")
    group = parser.add_argument_group("what to resolve")
    _many(
        group,
        "-r",
        "--requirement",
        dest="requirement_files",
        metavar="FILE",
        help="requirements.txt, pyproject.toml, a script, pylock.toml, uv.lock or poetry.lock",
    )
    _many(
        group,
        "-e",
        "--editable",
        dest="editables",
        metavar="PATH",
        help="a project to install in editable mode",
    )
    _switch(group, "--no-deps", help="leave out dependencies")
    _switch(group, "--require-hashes", help="refuse a package that has no --hash")
    _choices(group)


def _choices(group: Any) -> None:
    _many(group, "-c", "--constraint", metavar="FILE", help="limit versions without installing")
    _many(group, "--extra", dest="extras", metavar="NAME", help="an extra of the pyproject.toml")
    _switch(group, "--all-extras", help="all its extras")
    _many(group, "--group", dest="groups", metavar="NAME", help="one of its dependency groups")
    _switch(group, "-U", "--upgrade", help="take the newest versions, not those already there")
    _many(
        group,
        "-P",
        "--upgrade-package",
        dest="upgrade_packages",
        metavar="NAME",
        help="the same for one package",
    )
    _switch(group, "--pre", help="allow pre-releases")
    _many(group, "--all-releases", metavar="NAMES", help="allow pre-releases of these, or :all:")
    _many(group, "--only-final", metavar="NAMES", help="allow no pre-release of these, or :all:")
    group.add_argument(
        "--exclude-newer",
        metavar="DATE",
        help='take only what was published by then: 2023-06-30, or "7 days"',
    )
    group.add_argument(
        "--uploaded-prior-to", dest="exclude_newer", type=_start_of_day, help=argparse.SUPPRESS
    )
    group.add_argument(
        "--upgrade-strategy", choices=["only-if-needed", "eager"], help="whether -U takes in dependencies"
    )
    _many(group, "--only-binary", metavar="NAMES", help="use no sdist for these, or :all:")
    _many(group, "--no-binary", metavar="NAMES", help="use no wheel for these, or :all:")
    _switch(group, "--prefer-binary", help="prefer an older wheel to a newer sdist")
    _switch(group, "--no-build-isolation", help="build with the packages that are installed")
    _many(group, "-C", "--config-settings", metavar="KEY=VALUE", help="for the build backend")
    _many(group, "--build-constraint", metavar="FILE", help="limit the versions that builds use")
    _switch(group, "--relax", help="move the versions of GPU packages too, as little as it can")
    _switch(group, "--allow-unsupported", help="go on below a package's stated GPU floor")
    _many(group, "--accept", metavar="NAME", help="take this package whatever its verdict")


def _targets(parser: Parser, *, gpus: bool = True, foreign: bool = True) -> None:
    group = parser.add_argument_group("what to resolve for")
    if gpus:
        _many(
            group,
            "--gpu",
            metavar="NAME",
            help='P100, "RTX 4090", sm_60, A100@535, MI300X, gfx1100, "Arc B580" or none; '
            "repeat or use commas (default: detect)",
        )
        group.add_argument(
            "--driver",
            metavar="VERSION",
            help="NVIDIA's, as 535 or 535.161.08 (default: the newest for that GPU)",
        )
        _many(
            group,
            "--machine",
            metavar="FILE",
            help="a profile from `archpin detect`, or saved nvidia-smi or rocminfo output",
        )
    group.add_argument(
        "--python", metavar="PATH", help="an interpreter or environment (default: the active one)"
    )
    if foreign:
        group.add_argument("--python-version", metavar="X.Y", help="another Python, such as 3.8")
        _many(
            group,
            "--platform",
            metavar="TAG",
            help="another system, as manylinux_2_28_aarch64, windows or macos; lock and pin take several",
        )


def _indexes(parser: Parser) -> None:
    group = parser.add_argument_group("where packages come from (default: pip's and uv's settings)")
    group.add_argument("-i", "--index-url", metavar="URL", help="the main index")
    _many(group, "--extra-index-url", metavar="URL", help="another index")
    _many(group, "-f", "--find-links", metavar="PLACE", help="a page or folder of wheels")
    _switch(group, "--no-index", help="use only --find-links")
    group.add_argument("--torch-index", metavar="URL", help="a mirror of the PyTorch index (.../whl), or off")
    group.add_argument("--jax-index", metavar="URL", help="a mirror of JAX's page of old releases, or off")
    _many(group, "--trusted-host", metavar="HOST", help="do not verify this host's certificate")
    group.add_argument("--cert", metavar="FILE", help="the certificates to trust")
    group.add_argument("--client-cert", metavar="FILE", help="a client certificate with its key")
    group.add_argument(
        "--keyring-provider",
        choices=["disabled", "subprocess", "import", "auto"],
        help="any but disabled asks the keyring command",
    )
    group.add_argument("--proxy", metavar="URL", help="an HTTP proxy")
    group.add_argument(
        "--timeout",
        "--default-timeout",
        type=float,
        metavar="SECONDS",
        help="for a silent server (default: 15)",
    )
    group.add_argument("--retries", type=int, metavar="N", help="for a passing fault (default: 3)")
    group.add_argument("--cache-dir", metavar="FOLDER", help="where to cache")
    _switch(group, "--no-cache", "--no-cache-dir", help="read no cache, and leave nothing behind")
    _switch(group, "--offline", help="use only the cache")


def _installing(parser: Parser, *, validated: bool = True) -> Any:
    group = parser.add_argument_group("how to install")
    group.add_argument("--installer", choices=["uv", "pip"], help="default: uv")
    _switch(group, "--break-system-packages", help="install into a Python that the system manages")
    if validated:
        _switch(group, "--dry-run", help="show the plan and stop")
        _switch(group, "--keep-failed", help="leave the new packages in place if validation fails")
    return group


def _output(parser: Parser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--format", choices=["text", "json"], default="text", help="default: text")
    group.add_argument(
        "-v", "--verbose", action="count", default=0, help="show every package and every reason"
    )
    group.add_argument("-q", "--quiet", action="count", default=0, help="show only results and errors")
    _switch(group, "--no-input", help="never ask")
    group.add_argument(*_ALREADY_SO, dest="already_so", action="store_true", help=argparse.SUPPRESS)
    group.add_argument("--root-user-action", dest="already_so", help=argparse.SUPPRESS)


def build() -> tuple[Parser, dict[str, Parser]]:
    parser = Parser(
        prog="archpin",
        description="Install the torch, JAX and CUDA wheels that really run on your GPU.",
        epilog=_EPILOG,
    )
    parser.add_argument("-V", "--version", action="version", version=f"archpin {__version__}")
    group = parser.add_subparsers(dest="command", metavar="COMMAND", parser_class=Parser)
    commands: dict[str, Parser] = {}

    def command(name: str, summary: str, usage: str = "") -> Parser:
        described = summary[0].upper() + summary[1:] + "."
        commands[name] = group.add_parser(
            name, help=summary, description=described, usage=f"archpin {name} {usage}[options]"
        )
        return commands[name]

    install = command("install", "resolve, install, and prove it by training", "REQ... ")
    _requests(install)
    _targets(install, foreign=False)
    how = _installing(install)
    how.add_argument(
        "--venv", metavar="DIR", help="install into this environment, and create it if it is missing"
    )
    _switch(how, "--no-validate", help="do not train afterwards")
    _switch(how, "--force-reinstall", "--reinstall", help="replace packages that are already there")
    _switch(how, "--require-virtualenv", help="refuse to install outside one")
    _switch(
        how,
        "--compile",
        "--compile-bytecode",
        dest="compile_bytecode",
        help="write .pyc files, as pip does and uv does not",
    )
    how.add_argument(
        "--no-compile",
        dest="compile_bytecode",
        action="store_false",
        default=None,
        help="write no .pyc files",
    )

    resolve = command("resolve", "show the plan, and why newer builds lost", "REQ... ")
    _requests(resolve)
    _targets(resolve)

    check = command("check", "diagnose an environment, and repair it with --fix")
    _switch(check, "--static", help="only read the installed files")
    _switch(check, "--fix", help="make the smallest change that cures the findings")
    _many(check, "--accept", metavar="NAME", help="only warn of this package's verdict")
    _targets(check, foreign=False)
    _installing(check)

    lock = command("lock", "write pylock.toml or a hashed requirements file", "REQ... ")
    lock.add_argument(
        "-o",
        "--output",
        default="pylock.toml",
        metavar="FILE",
        help="pylock.toml (the default), pylock.NAME.toml or NAME.txt",
    )
    _switch(lock, "--check", help="write nothing, and exit 1 if the lock is not current")
    _switch(lock, "--validate", help="first install it into a temporary environment, and prove it")
    _switch(lock, "--split", help="write the fewest locks that cover all the machines")
    _requests(lock)
    _targets(lock)

    pin = command("pin", "rewrite the GPU lines of a requirements file, project or script", "FILE... ")
    pin.add_argument("files", nargs="*", metavar="FILE")
    _switch(pin, "--check", help="write nothing, and exit 1 if a file would change")
    _switch(pin, "--diff", help="write nothing, and show the changes")
    pin.add_argument(
        "--constraints",
        dest="constraints_output",
        metavar="FILE",
        help="also write the pins as constraints (with no FILE: of the environment)",
    )
    _choices(pin.add_argument_group("what to resolve"))
    _targets(pin)

    detect = command("detect", "show or save this machine's profile")
    detect.add_argument("-o", "--output", metavar="FILE", help="save the profile, for --machine")

    inspect = command("inspect", "show what a wheel or library was compiled for", "WHEEL|URL|REQ|LIBRARY ")
    inspect.add_argument("subject", metavar="WHEEL|URL|REQ|LIBRARY")
    _targets(inspect)

    matrix = command("matrix", "show which builds run on which GPU generations", "REQ... ")
    matrix.add_argument("subjects", nargs="+", metavar="REQ")
    _targets(matrix)

    restore = command("restore", "undo the last install or fix; again, the one before")
    _switch(restore, "--discard", help="undo nothing, and free the space that the undo holds")
    _targets(restore, gpus=False, foreign=False)
    _installing(restore, validated=False)

    catalog = command("catalog", "regenerate the catalog of wheel facts", "build [PROJECT...] ")
    catalog.add_argument("action", choices=["build"])
    catalog.add_argument(
        "projects", nargs="*", metavar="PROJECT", help="default: all that the catalog covers"
    )
    catalog.add_argument(
        "-o", "--output", metavar="FOLDER", help="default: indexes/wheels in this copy of archpin"
    )
    catalog.add_argument(
        "--platforms", metavar="PATTERN", help="a regular expression for the wheel tags to read"
    )

    for name, each in commands.items():
        if name != "detect":
            _indexes(each)
        _output(each)
    command("completion", "print the completion script for a shell", "SHELL ").add_argument(
        "shell", choices=["bash", "zsh", "fish"]
    )
    return parser, commands


def parse(arguments: list[str]) -> argparse.Namespace | None:
    """None if there was no command, and the help has been printed."""
    parser, commands = build()
    if not arguments or arguments[0] not in commands:
        parser.parse_args(arguments)
        parser.print_help()
        return None
    for flag in (argument.partition("=")[0] for argument in arguments):
        if (instead := next((hint for flags, hint in _REFUSED.items() if flag in flags), None)) is not None:
            raise UsageError(f"archpin does not support pip's {flag}.", filter(None, [instead]))
        if arguments[0] == "install" and flag in ("--python-version", "--platform"):
            raise UsageError(
                f"install acts on a real environment, so it takes no {flag}.",
                ["Use it with resolve or lock, or pass --python."],
            )
    return commands[arguments[0]].parse_intermixed_args(
        arguments[1:], argparse.Namespace(command=arguments[0])
    )
