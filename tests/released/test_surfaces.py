"""Scripts, dashboards, manifests and values files that were written for a release keep working."""

import pytest

from tests.builders import ROOT
from tests.released.pin import extended
from tests.released.surfaces import SURFACES, breaks, load, read

CHANGED_ON_PURPOSE = {
    # `auto` is `envvar`, except where the runtime is known to honour CDI.
    "chart": {"devicePlugin.deviceListStrategy": ("envvar", "auto")},
    # These had no effect. Their defaults are the names that were fixed.
    "flags": {
        "scheduler --cambricon-mlu-cores: default": (None, "cambricon.com/mlu.smlu.vcore"),
        "scheduler --cambricon-mlu-memory: default": (None, "cambricon.com/mlu.smlu.vmemory"),
    },
}


@pytest.mark.parametrize("surface", SURFACES)
def test_all_that_was_released_still_holds(surface):
    released = load(surface)
    assert len(released) > 10
    assert breaks(released, read(surface, ROOT, released)) == CHANGED_ON_PURPOSE.get(surface, {})


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        pytest.param({"--n": {"default": 1, "=2": 2, "=3": 3}, "--new": {}}, {}, id="more is no break"),
        pytest.param({}, {"--n": ({"default": 1, "=2": 2}, "gone")}, id="a flag is gone"),
        pytest.param({"--n": {"default": 1}}, {"--n: =2": (2, "gone")}, id="a choice is gone"),
        pytest.param({"--n": {"default": 2, "=2": 2}}, {"--n: default": (1, 2)}, id="another default"),
        pytest.param({"--n": {"default": True, "=2": 2}}, {"--n: default": (1, True)}, id="another type"),
    ],
)
def test_what_counts_as_a_break(current, expected):
    assert breaks({"--n": {"default": 1, "=2": 2}}, current) == expected


def test_pinning_again_cannot_hide_a_break():
    pinned = {"--gone": {"default": 1}, "--n": {"default": 1}}
    current = {"--n": {"default": 2, "=3": 3}, "--new": {"default": 0}}
    assert extended(pinned, current) == {
        "--gone": {"default": 1},
        "--n": {"default": 1, "=3": 3},
        "--new": {"default": 0},
    }
