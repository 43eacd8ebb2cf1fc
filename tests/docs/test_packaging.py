"""pyproject.toml declares what we import and no more, and constraints.txt pins it within its range."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.builders import ROOT
from tests.released.python_api import PACKAGES

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
AT_RUN_TIME = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["lab"]]
FOR_DEVELOPMENT = PROJECT["optional-dependencies"]["dev"]

LOADED_BY_UVICORN = {"httptools"}
ONLY_ON_A_GPU_MACHINE = {"torch", "vllm"}


def names(requirements):
    return {canonicalize_name(Requirement(text).name) for text in requirements}


@pytest.fixture(scope="module")
def distributions():
    return packages_distributions()


def imported(folders, distributions):
    modules = set()
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    foreign = modules - {*sys.stdlib_module_names, *PACKAGES, "benchmarks", "charts", "tests"}
    return {canonicalize_name(distributions.get(module, [module])[0]) for module in foreign}


def test_the_product_declares_what_it_imports_and_no_more(distributions):
    assert imported(PACKAGES, distributions) | LOADED_BY_UVICORN == names(AT_RUN_TIME)


def test_what_the_tests_import_is_declared(distributions):
    needed = imported(["benchmarks", "limiter", "tests"], distributions) - ONLY_ON_A_GPU_MACHINE
    assert needed - names([*AT_RUN_TIME, *FOR_DEVELOPMENT]) == set()


def test_each_dependency_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pairs = [line.split("==") for line in lines if not line.startswith("#")]
    pins = {canonicalize_name(name): version for name, version in pairs}
    for requirement in map(Requirement, [*AT_RUN_TIME, *FOR_DEVELOPMENT]):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement
