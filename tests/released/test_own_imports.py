"""Our own code and tests import each name from where it lives, and never through a released path."""

import ast
from functools import cache

import pytest

from tests.builders import ROOT
from tests.released.python_api import PACKAGES
from tests.released.surfaces import load

RELEASED = load("python")


def path_of(module):
    return ROOT.joinpath(*module.split("."))


def is_module(module):
    return path_of(module).with_suffix(".py").exists() or (path_of(module) / "__init__.py").exists()


@cache
def is_old_module(module):
    package, _, name = module.rpartition(".")
    return "_released" in module.split(".") or (not is_module(module) and is_module(f"{package}._released.{name}"))


@cache
def names_imported_by(module):
    source = path_of(module).with_suffix(".py")
    statements = ast.parse(source.read_text()).body if source.exists() else []
    return {
        alias.asname or alias.name for node in statements if isinstance(node, ast.ImportFrom) for alias in node.names
    }


def is_old_name(module, name):
    """A name that a module offered, and that it, or the package which replaced it, now only passes on."""
    if name not in RELEASED.get(module, {}) or is_module(f"{module}.{name}"):
        return False
    return (path_of(module) / "__init__.py").exists() or name in names_imported_by(module)


def old_imports(source):
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names if is_old_module(alias.name)]
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            for alias in node.names:
                dotted = f"{module}.{alias.name}"
                if is_old_module(module) or is_old_module(dotted) or is_old_name(module, alias.name):
                    found.append(dotted)
    return found


def is_re_export(path):
    parts = path.relative_to(ROOT).parts
    replaced_a_module = path.name == "__init__.py" and RELEASED.get(".".join(parts[:-1]))
    return "_released" in parts or parts[:2] == ("tests", "released") or replaced_a_module


@pytest.mark.parametrize("folder", [*PACKAGES, "benchmarks", "limiter", "tests"])
def test_nothing_of_ours_imports_through_a_released_path(folder):
    paths = [path for path in (ROOT / folder).rglob("*.py") if not is_re_export(path)]
    assert paths
    imports = {str(path.relative_to(ROOT)): old_imports(path.read_text()) for path in paths}
    assert {path: names for path, names in imports.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from placement.node import NodeState", ["placement.node.NodeState"]),
        ("from placement import node", ["placement.node"]),
        ("import placement.node", ["placement.node"]),
        ("from placement._released.node import NodeState", ["placement._released.node.NodeState"]),
        ("def late():\n    from placement.ledger import Ledger", ["placement.ledger.Ledger"]),
        ("from protocol.booking import Booking, Holder", ["protocol.booking.Holder"]),
        ("from placement.ledger.ledger import Ledger", []),
        ("from placement.ledger import ledger", []),
        ("from protocol.objects import Pod", []),
    ],
)
def test_what_counts_as_a_released_path(source, expected):
    assert old_imports(source) == expected
