"""A program written against a release keeps working."""

import importlib
import json
from pathlib import Path

import pytest

from tests.released.python_api import describe, still_serves

RELEASED = json.loads(Path(__file__).with_name("python.json").read_text())


@pytest.mark.parametrize("module_name", RELEASED)
def test_every_released_name_and_signature_still_serves(module_name):
    module, released = importlib.import_module(module_name), RELEASED[module_name]
    current = {}
    for name in released:
        if "." not in name and hasattr(module, name):
            current |= describe(name, getattr(module, name))
    broken = {name: (shape, current.get(name)) for name, shape in released.items()}
    assert {name: shapes for name, shapes in broken.items() if not still_serves(*shapes)} == {}


@pytest.mark.parametrize(
    ("current", "serves"),
    [
        pytest.param("(pod, names=, *, without=)", True, id="the same"),
        pytest.param("(pod, names=, clock=, *, without=, timings=)", True, id="new optional parameters"),
        pytest.param("(pod=, names=, without=)", True, id="more ways to call it"),
        pytest.param(None, False, id="gone"),
        pytest.param("value", False, id="no longer a function"),
        pytest.param("async (pod, names=, *, without=)", False, id="now a coroutine"),
        pytest.param("(pod, names, *, without=)", False, id="a default is gone"),
        pytest.param("(pod, nodes=, *, without=)", False, id="a parameter is renamed"),
        pytest.param("(pod, *, names=, without=)", False, id="no longer positional"),
        pytest.param("(pod, names=)", False, id="a keyword is gone"),
        pytest.param("(pod, names=, *, without=, clock)", False, id="a new parameter is required"),
    ],
)
def test_what_counts_as_a_break(current, serves):
    assert still_serves("(pod, names=, *, without=)", current) == serves
