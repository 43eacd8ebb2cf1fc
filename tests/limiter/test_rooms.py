"""The limiter's folders depend on each other in one direction, in what they include and in what they link to."""

import re
from graphlib import TopologicalSorter

import pytest

from lab.processes import run
from tests.builders import ROOT
from tests.fake_cuda import compile_c

LIMITER = ROOT / "limiter"
MAY_USE = {
    "base": {"base"},
    "memory": {"base", "memory"},
    "compute": {"base", "compute"},
    "hooks": {"base", "memory", "compute", "hooks"},
}


def forbidden(uses):
    """`uses` gives the files that each file uses."""
    return [
        f"{user.relative_to(LIMITER)} uses {used.relative_to(LIMITER)}"
        for user in uses
        for used in uses[user]
        if used.parent.name not in MAY_USE[user.parent.name]
    ]


def symbols(compiled, *options):
    return run(["nm", "--extern-only", "--format=just-symbols", *options, compiled]).split()


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    """For each source, the sources that define the symbols which it needs."""
    folder = tmp_path_factory.mktemp("objects")
    objects = {
        source: compile_c(folder / f"{source.parent.name}-{source.stem}.o", "-c", "-fPIC", "-O0", source)
        for source in LIMITER.glob("*/*.c")
    }
    homes = {symbol: source for source in objects for symbol in symbols(objects[source], "--defined-only")}
    return {
        source: {homes[symbol] for symbol in symbols(compiled, "--undefined-only") if symbol in homes}
        for source, compiled in objects.items()
    }


def test_every_source_is_in_a_room():
    assert {path.parent for path in LIMITER.rglob("*.[ch]")} == {LIMITER / room for room in MAY_USE}


def test_includes_run_one_way():
    includes = {
        path: [(path.parent / name).resolve() for name in re.findall(r'#include "(.+)"', path.read_text())]
        for path in LIMITER.glob("*/*.[ch]")
    }
    assert LIMITER / "base/share.h" in includes[LIMITER / "compute/pace.h"]
    assert forbidden(includes) == []


def test_linked_symbols_run_one_way(links):
    assert LIMITER / "memory/budget.c" in links[LIMITER / "hooks/fork.c"]
    assert forbidden(links) == []


def test_no_sources_need_each_other_in_a_circle(links):
    assert set(TopologicalSorter(links).static_order()) == set(links)
