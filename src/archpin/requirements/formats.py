"""Files that list packages in a way that archpin does not read, and how to get requirements out of each."""

from __future__ import annotations

import os
import re
import shlex

from archpin.errors import UsageError

_PIP_SECTION = (
    "import sys, yaml; "
    "[print(*each['pip'], sep=chr(10)) for each in yaml.safe_load(open(sys.argv[1]))['dependencies'] "
    "if isinstance(each, dict)]"
)
#: A pattern for the name, what it is, the command, and what is left to do by hand.
_FORMATS = (
    (
        r".*\.ya?ml",
        "a conda environment",
        f'uvx --with pyyaml python -c "{_PIP_SECTION}" {{file}} > requirements.txt',
        "That gives its pip section. Add the conda packages by the names that they have on PyPI.",
    ),
    (
        r"Pipfile",
        "Pipenv's",
        "cd {folder} && uvx pipenv lock && uvx pipenv requirements > requirements.txt",
        "",
    ),
    (r"Pipfile\.lock", "Pipenv's lock", "cd {folder} && uvx pipenv requirements > requirements.txt", ""),
    (r"pdm\.lock", "PDM's lock", "uvx pdm export --project {folder} -o requirements.txt", ""),
    (
        r".*\.ipynb",
        "a Jupyter notebook",
        "uvx pipreqs --scan-notebooks --mode no-pin --savepath requirements.txt {folder}",
        "That lists what the code in its folder imports.",
    ),
)


def refuse_other_format(location: str) -> None:
    folder, name = os.path.split(location)
    for pattern, title, command, rest in _FORMATS:
        if re.fullmatch(pattern, name, re.IGNORECASE):
            filled = command.format(file=shlex.quote(location), folder=shlex.quote(folder or "."))
            message = f"{location} is {title} file, which archpin does not read. To extract its requirements:"
            raise UsageError(message, [f"Fix: {filled}", *filter(None, [rest])])
