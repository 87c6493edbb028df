"""Shell completion scripts, made from the parser so that they cannot drift from it."""

from __future__ import annotations

import re

from archpin.cli import parser

_BASH = """\
_archpin() {
    local current="${COMP_WORDS[COMP_CWORD]}" words=
    if [[ $COMP_CWORD == 1 ]]; then words='@COMMANDS@'
    elif [[ $current == -* ]]; then case "${COMP_WORDS[1]}" in
@CASES@    esac; fi
    COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _archpin archpin"""


def _flags(help_text: str) -> list[str]:
    """The long options at the start of the help's entries."""
    entries = re.findall(r"^  (-.*?)(?:  |$)", re.sub(r"\x1b\[[\d;]*m", "", help_text), re.MULTILINE)
    return [flag for entry in entries for flag in re.findall(r"--[\w-]+", entry)]


def script(shell: str) -> str:
    commands = {name: _flags(each.format_help()) for name, each in parser.build()[1].items()}
    if shell == "fish":
        lines = [f"complete -c archpin -f -n __fish_use_subcommand -a '{' '.join(commands)}'"]
        lines += [
            f"complete -c archpin -n '__fish_seen_subcommand_from {name}' -l {flag[2:]}"
            for name, flags in commands.items()
            for flag in flags
        ]
        return "\n".join(lines)
    cases = "".join(f"        {name}) words='{' '.join(flags)}' ;;\n" for name, flags in commands.items())
    bash = _BASH.replace("@COMMANDS@", " ".join(commands)).replace("@CASES@", cases)
    return f"autoload -U +X bashcompinit && bashcompinit\n{bash}" if shell == "zsh" else bash
