"""Stands in for nvcc in a build: nvcc.py SETTINGS.json ARGUMENT...

Many projects hard-code a long list of GPUs. This compiles for the target GPUs and no others, and adds the
folders of the headers and libraries that the real nvcc lacks.
"""

from __future__ import annotations

import json
import os
import re
import sys

OPTIONS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")


def split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The other arguments, and the values of those that choose GPUs."""
    others, chosen = [], []
    words = iter(arguments)
    for word in words:
        option, equals, value = word.partition("=")
        if option in OPTIONS:
            chosen.append(value if equals else next(words, ""))
        else:
            others.append(word)
    return others, chosen


def for_targets(chosen: list[str], targets: list[int]) -> list[str]:
    """For each GPU, the project's own nearest choice that runs on it, or else its own number."""
    offered = {
        (int(number), suffix) for each in chosen for number, suffix in re.findall(r"sm_(\d+)([af]?)", each)
    }
    flags: dict[str, None] = {}
    for target in targets:
        fitting = [
            (number, suffix)
            for number, suffix in offered
            if number == target
            or (number // 10 == target // 10 and number < target and suffix != "a" and number != 87)
        ]
        # A file for some special GPUs cannot be compiled for others.
        if fitting or not (offered and all(suffix for _, suffix in offered)):
            number, suffix = max(fitting, default=(target, ""))
            flags[f"-gencode=arch=compute_{number}{suffix},code=sm_{number}{suffix}"] = None
    return list(flags)


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        settings = json.load(file)
    arguments = sys.argv[2:]
    others, chosen = split(arguments)
    if settings["targets"] and (chosen or {"-c", "--compile", "-dc"} & set(others)):
        flags = for_targets(chosen, settings["targets"])
        arguments = [*others, *flags] if flags else arguments
    if not {"-V", "--version"} & set(arguments):
        if "-ccbin" not in " ".join(arguments) and "--compiler-bindir" not in " ".join(arguments):
            arguments += ["-ccbin", settings["host"]]
        arguments += settings["flags"]
        with open(settings["log"], "a", encoding="utf-8") as log:
            log.write(" ".join([settings["nvcc"], *arguments]) + "\n")
    os.execv(settings["nvcc"], [settings["nvcc"], *arguments])


if __name__ == "__main__":
    main()
