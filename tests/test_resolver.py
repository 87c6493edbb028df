"""The resolver alone, on worlds in memory, against brute force."""

import random
from pathlib import Path

import pytest

from archpin import toml
from archpin.planning.conflicts import is_contradiction
from archpin.resolver.blame import proof, smallest
from archpin.resolver.model import TooManyRoundsError, UnsatisfiableError
from archpin.resolver.search import resolve
from tests.support.worlds import World, needs_in, random_world

SCENARIOS = toml.loads((Path(__file__).parent / "scenarios.toml").read_text())["scenario"]


def roots_of(lines):
    return [need for line in lines for need in needs_in(line)]


def picks_for(world, lines):
    try:
        solution = resolve(roots_of(lines), world, 10_000)
    except UnsatisfiableError:
        return None
    return {choice.name: choice.candidate for choice in solution.choices}


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda each: each["name"])
def test_scenario(scenario):
    world = World(scenario["releases"])
    picks = picks_for(world, scenario["request"])
    assert (picks and sorted(map(str, picks.values()))) == scenario.get("plan")
    if not picks:
        assert (
            smallest(scenario["request"], lambda some: picks_for(world, some) is None) == scenario["blockers"]
        )


def check_world(seed):
    rng = random.Random(seed)
    releases, lines = random_world(rng)
    world, roots = World(releases), roots_of(lines)
    try:
        solution = resolve(roots, world, 10_000)
    except UnsatisfiableError as error:
        assert not world.has_solution(roots)
        conflicts = list(proof(error.conflict))
        assert not world.has_solution([need for each in conflicts for need, by in each.demands if not by])
        core = smallest(lines, lambda some: picks_for(world, some) is None)
        assert not world.has_solution(roots_of(core))
        assert all(world.has_solution(roots_of(core[:at] + core[at + 1 :])) for at in range(len(core)))
    else:
        picks = {choice.name: choice.candidate for choice in solution.choices}
        assert world.reached(roots, picks) == picks.keys()
        for name, wheel in picks.items():
            for better in world.wheels[name][: world.wheels[name].index(wheel)]:
                assert world.reached(roots, picks | {name: better}) is None
        others, asked = random_world(rng, "q")
        if extra := picks_for(World(others), asked):
            mixed = [*asked[:1], *lines, *asked[1:]]
            assert picks_for(World(releases | others), mixed) == picks | extra
        conflicts = [each for conflict in solution.abandoned.values() for each in proof(conflict)]
    for conflict in filter(is_contradiction, conflicts):
        # What an explanation calls a conflict is one: nothing meets it all.
        assert not list(world.candidates(conflict.name, [need for need, _ in conflict.demands]))


@pytest.mark.parametrize(
    "start", [0, *(pytest.param(start, marks=pytest.mark.thorough) for start in range(100, 6000, 100))]
)
def test_random_worlds_agree_with_brute_force(start):
    for seed in range(start, start + 100):
        try:
            check_world(seed)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error


def test_a_long_chain_of_pins_reads_each_package_once():
    releases = {f"p{at} {version}": [f"p{at + 1}"] for at in range(3000) for version in "12"} | {
        "p3000 1": []
    }
    world = World(releases)
    picks = picks_for(world, [f"p{at}==1" for at in range(3000)])
    assert (len(picks), world.reads) == (3001, 3001)


def test_bystanders_are_not_tried_again_for_a_conflict_that_is_not_theirs():
    releases = {f"p{at} {version}": ["base>=1"] for at in range(30) for version in range(1, 20)}
    releases |= {
        "base 0": [],
        "base 1": [],
        "base 2": [],
        "x 1": ["base<2"],
        "y 1": ["base>=2"],
        "z 1": ["x", "y"],
    }
    world = World(releases)
    assert picks_for(world, [*(f"p{at}" for at in range(30)), "z"]) is None
    assert world.reads < 100


def test_a_limit_is_not_a_refusal():
    world = World({f"a {version}": ["missing"] for version in range(2, 9)} | {"a 1": []})
    with pytest.raises(TooManyRoundsError):
        resolve(roots_of(["a"]), world, 3)
