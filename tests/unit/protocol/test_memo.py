import tracemalloc

import pytest

from protocol.codecs.assignment import decode_segments
from protocol.memo import Memo
from protocol.resources import host_of


def test_a_value_is_worked_out_once_even_if_it_is_none():
    memo, calls = Memo(), []
    assert [memo.get(b"key", lambda: calls.append(1)) for _ in range(2)] == [None, None]
    assert calls == [1]


def test_a_long_key_is_not_kept():
    memo, key = Memo(), b"x" * 4097
    assert [memo.get(key, lambda: "first"), memo.get(key, lambda: "second")] == ["first", "second"]


def test_only_the_oldest_makes_way_when_it_is_full():
    memo = Memo()
    for number in range(1025):
        memo.get(b"%d" % number, lambda: "kept")
    assert [memo.get(key, lambda: "anew") for key in (b"1", b"0")] == ["kept", "anew"]


@pytest.mark.parametrize(
    "read",
    [
        pytest.param(lambda digits: host_of({"cpu": digits}), id="a quantity"),
        pytest.param(lambda digits: decode_segments(f"GPU-a,{digits},1000,0:;"), id="an assignment"),
    ],
)
def test_long_text_from_a_pod_is_not_kept(read):
    tracemalloc.start()
    try:
        for number in range(20):
            read(f"{number}{'1' * 100_000}")
        kept_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept_bytes < 500_000
