"""Small package worlds in memory, and brute force over them. Nothing here uses the resolver."""

import itertools
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from archpin.model.builds import parse_label
from archpin.resolver.model import Need

RUNTIME = "runtime"


class Wheel(NamedTuple):
    name: str
    version: Version

    def __str__(self):
        return f"{self.name} {self.version}"


def needs_in(line):
    """`?a<2` limits without requiring, and `a | cu12` asks for a build."""
    text, _, label = line.partition(" | ")
    wanted = Requirement(text.removeprefix("?"))
    build = parse_label(label) if label else None
    extras = sorted(wanted.extras) or [""]
    return [Need(wanted.name, wanted.specifier, extra, None, build, line[0] == "?") for extra in extras]


class World:
    """A repository from {"a 1+cu12": {"": ["b>=2"], "extra": [...]}}. A CUDA label needs that runtime."""

    def __init__(self, releases):
        self.table = {Wheel(RUNTIME, Version(major)): {} for major in ("11", "12", "13")}
        for title, extras in releases.items():
            name, version = title.split()
            wheel = Wheel(name, Version(version))
            lines = {"": extras} if isinstance(extras, list) else dict(extras)
            if major := parse_label(wheel.version.local or "").version[:1]:
                lines[""] = [*lines.get("", ()), f"{RUNTIME}=={major[0]}"]
            self.table[wheel] = {
                extra: [need for line in listed for need in needs_in(line)] for extra, listed in lines.items()
            }
        self.wheels = {}
        for wheel in sorted(self.table, key=lambda each: each.version, reverse=True):
            self.wheels.setdefault(wheel.name, []).append(wheel)
        self.reads = 0

    def candidates(self, name, needs):
        return (each for each in self.wheels.get(name, ()) if all(self.allows(need, each) for need in needs))

    def versions(self, name, needs):
        return [each.version for each in self.wheels.get(name, ())]

    def needs(self, wheel, extra):
        self.reads += 1
        return [self.table[wheel].get(extra, [])]

    def allows(self, need, wheel):
        right_build = not need.build or need.build.admits(parse_label(wheel.version.local or ""))
        return right_build and wheel.version in need.specifier

    def rank(self, name):
        return 1000 if name == RUNTIME else 0

    def reached(self, roots, picks):
        """The names that `picks` needs, or None if a need is unmet."""
        seen, limits, pending = set(), [], list(roots)
        while pending:
            limits.append(need := pending.pop())
            if need.optional:
                continue
            if not (wheel := picks.get(need.name)) or not self.allows(need, wheel):
                return None
            for extra in {"", need.extra}:
                if (wheel, extra) not in seen:
                    seen.add((wheel, extra))
                    pending += self.table[wheel].get(extra, [])
        names = {wheel.name for wheel, _ in seen}
        return (
            names
            if all(self.allows(need, picks[need.name]) for need in limits if need.name in names)
            else None
        )

    def has_solution(self, roots):
        combinations = itertools.product(*self.wheels.values())
        return any(
            self.reached(roots, dict(zip(self.wheels, each, strict=True))) is not None
            for each in combinations
        )


def random_world(rng, prefix="p", size=5):
    """Releases with extras, cycles, several builds and CUDA majors, and a request."""
    names = [f"{prefix}{number}" for number in range(size)]

    def line(among, limit=0.15):
        name = rng.choice(among) if rng.random() < 0.98 else f"{prefix}missing"
        bound = rng.choice(["", "", "", ">=2", "<3", "<2", "==2", "!=2", ">=3"])
        if rng.random() < limit:
            return f"?{name}{bound}"
        return f"{name}{rng.choice(['', '', '[x]'])}{bound}{' | cu12' if rng.random() < 0.04 else ''}"

    releases = {}
    for name in names:
        has_builds = prefix == "p" and rng.random() < 0.35
        for version in "123":
            labels = rng.sample(["+cu118", "+cu126", "+cu130"], rng.choice([1, 1, 2])) if has_builds else [""]
            for label in labels:
                releases[f"{name} {version}{label}"] = {
                    extra: [line(names) for _ in range(rng.choice([0, 1, 1, 2]))] for extra in ("", "x")
                }
    return releases, [line(names, limit=0.15 * bool(at)) for at in range(rng.randint(1, 3))]
