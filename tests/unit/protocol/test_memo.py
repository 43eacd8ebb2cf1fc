from protocol.memo import Memo


def test_a_value_is_worked_out_once_even_if_it_is_none():
    memo, calls = Memo(), []
    assert [memo.get(b"key", lambda: calls.append(1)) for _ in range(2)] == [None, None]
    assert calls == [1]


def test_a_long_key_is_not_kept():
    memo, key = Memo(), b"x" * 4097
    assert [memo.get(key, lambda: "first"), memo.get(key, lambda: "second")] == ["first", "second"]


def test_only_the_oldest_makes_way_when_it_is_full():
    memo = Memo()
    for number in range(4097):
        memo.get(b"%d" % number, lambda: "kept")
    assert [memo.get(key, lambda: "anew") for key in (b"1", b"0")] == ["kept", "anew"]
