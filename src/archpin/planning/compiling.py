"""What a package that is built from source needs of the plan, and what to say about it."""

from __future__ import annotations

from collections.abc import Iterator

from archpin import registry
from archpin.model.hardware import vendor_of
from archpin.planning.model import Package, Plan
from archpin.planning.reader import PackageReader
from archpin.planning.stated import dependency
from archpin.plugins.packages import Context
from archpin.resolver.model import Need
from archpin.target.python import Python
from archpin.wheels.recipes import Recipe, name_in

#: Stands for the version of a runtime whose builds name none.
UNVERSIONED = (0,)


def inherited_needs(package: Package, reader: PackageReader) -> Iterator[Need]:
    """A release is no fitter for a new framework than its successor, so it is not fetched to find out."""
    recipe = reader.recipe(package.successor) if package.successor else None
    if recipe and recipe.framework:
        yield from registry.framework(recipe.framework).build_limits(recipe.source.standard)


def needs(package: Package, recipe: Recipe, python: Python, context: Context) -> Iterator[Need]:
    if recipe.framework:
        yield Need(recipe.framework, why="it is compiled against it")
    if recipe.framework and package.name not in context.accepted:
        yield from registry.framework(recipe.framework).build_limits(recipe.source.standard)
        stated = (
            dependency(each) for each in recipe.source.build_requires if name_in(each) == recipe.framework
        )
        for wanted in (each for each in stated if each and not each.link and python.applies(each.marker)):
            yield Need(wanted.name, wanted.specifier, why="its build requires that")


def libraries(package: Package, recipe: Recipe, context: Context) -> list[Need]:
    """For one that uses no framework, the vendor's libraries that it will link to."""
    major = package.build.version[:1]
    return list(context.vendor.libraries_named(recipe.row.get("libraries", ()), *major)) if major else []


def runtime_of(package: Package, plan: Plan) -> tuple[int, ...]:
    """The version of the runtime that it is to be compiled for. Empty for a build without device code."""
    recipe = plan.recipes[package.name]
    vendor, framework = vendor_of(plan.request.devices), plan.by_name.get(recipe.framework)
    if not (plan.request.devices and recipe.has_kernels):
        return ()
    if recipe.framework:
        has_source = set(vendor.source_languages) & set(recipe.source.languages)
        is_for_gpus = framework and has_source and framework.build.runtime == vendor.runtime
        return (framework.build.version or UNVERSIONED) if framework and is_for_gpus else ()
    needs = (need for need in plan.needs[package.name] if need.inferred and need.name in plan.by_name)
    return next((plan.by_name[need.name].version.release[:2] for need in needs), package.build.version)


def summary(package: Package, plan: Plan) -> str:
    recipe, gpus = (
        plan.recipes[package.name],
        dict.fromkeys(each.gpu.architecture for each in plan.request.devices),
    )
    framework = plan.by_name.get(recipe.framework)
    targets = f" for {', '.join(gpus)}" if runtime_of(package, plan) else ""
    return f"to be compiled{targets}{f' against {framework}' if framework else ''}"


def notes(plan: Plan) -> Iterator[str]:
    for package in (each for each in plan.changes if each.name in plan.recipes):
        recipe = plan.recipes[package.name]
        framework = plan.by_name.get(recipe.framework)
        vendor = vendor_of(plan.request.devices)
        could = plan.request.devices and vendor.source_languages and recipe.has_kernels
        if could and not runtime_of(package, plan):
            yield f"{package} is compiled without device code, so it will not use the GPU."
        if "wheels" in recipe.row and runtime_of(package, plan) and vendor is registry.vendor():
            flag = recipe.row["wheels"].format(
                version=package.version.public, build=framework and framework.release.build
            )
            yield f"{package} is compiled here, which can take long. To look for a wheel, add: {flag}"
