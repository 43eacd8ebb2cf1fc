import pytest

from deviceplugin.node.usage.foreign import foreign_memory, worth_reporting
from protocol.devices import Amount
from vendors.common.driver import Process

OURS, OTHER = "11111111-2222-3333-4444-555555555555", "99999999-2222-3333-4444-555555555555"


@pytest.mark.parametrize(
    ("cgroup", "expected"),
    [
        pytest.param(f"4:memory:/kubepods/besteffort/pod{OURS}/abc", {}, id="the holder"),
        pytest.param(f"0::/../kubepods-pod{OURS.replace('-', '_')}.slice/x.scope", {}, id="the holder, under systemd"),
        pytest.param(f"0::/kubepods/pod{OTHER}/abc", {"GPU-a": 5000}, id="a pod that was given another card"),
        pytest.param("0::/user.slice", {"GPU-a": 5000}, id="no pod"),
        pytest.param(f"0::/kubepods/pod{OURS}/abc/\xff", {}, id="the holder, whose cgroup's name is no UTF-8"),
        pytest.param(None, {"GPU-a": 2000}, id="unknown, so only what passes the bookings"),
    ],
)
def test_whose_memory_it_is(tmp_path, cgroup, expected):
    if cgroup:
        (tmp_path / "42").mkdir()
        (tmp_path / "42/cgroup").write_text(cgroup, encoding="latin-1")
    loads = {OURS: {"GPU-a": Amount(1, 3000)}, OTHER: {"GPU-b": Amount(1, 9000)}}
    assert foreign_memory({"GPU-a": [Process(42, 5000)], "GPU-b": []}, loads, tmp_path) == expected


def test_small_changes_are_not_worth_a_write():
    assert [worth_reporting({"a": 100}, now) for now in ({"a": 163}, {"a": 164}, {})] == [False, True, True]
