from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.codecs.assignment import decode_segments, encode_segments
from protocol.codecs.handshake import Handshake, decode_handshake, encode_handshake
from protocol.codecs.lock import Owner, decode_lock, encode_lock
from protocol.codecs.register import Register, decode_register, encode_register
from protocol.codecs.shared_lock import SHARED_LOCK, encode_sharers, sharers_of
from protocol.devices import Amount, Device, Grant, Kind, Profile
from protocol.errors import InputError
from protocol.keys import NODE_LOCK
from protocol.quantity import parse_quantity, whole_quantity
from protocol.text import parse_duration_s

ids = st.from_regex(r"GPU-[0-9a-f-]{1,36}", fullmatch=True)
numbers = st.integers(0, 2**31 - 1)
cores = st.integers(0, 1000).map(lambda n: n * 10)
capacities = st.builds(Amount, numbers, numbers, cores, st.just(0))
placements = st.lists(st.tuples(st.integers(0, 15), st.integers(1, 16)), min_size=1, max_size=3).map(tuple)
profiles = st.lists(
    st.builds(Profile, st.text(), numbers, numbers, numbers, placements, st.booleans()), max_size=2
).map(tuple)
kinds = st.builds(Kind, st.just("NVIDIA"), st.text(), st.text(), capacities, st.integers(0, 48), profiles)
devices = st.builds(Device, ids, kinds, numbers, st.integers(-1, 8), st.text())
grants = st.builds(Grant, ids, st.builds(Amount, st.just(1), numbers, cores, st.just(0)), st.just(""))


@pytest.mark.parametrize(
    "text", ["3000", "3k", "3e3", "3E3", "3e+3", "0.003M", "+3000", "3000.", "3000000m", 3000, 3e3]
)
def test_every_spelling_of_a_quantity_is_read(text):
    assert whole_quantity(text) == 3000


@pytest.mark.parametrize(
    ("text", "value"),
    [("4Gi", 2**32), ("1.5Ki", 1536), ("1E", 10**18), ("500m", Fraction(1, 2)), ("-.5", Fraction(-1, 2))],
)
def test_suffixes(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize("text", ["", "k", "3K", "3 k", "3GB", "1e999999999", "0x10", "1,000", "٣", "nan", "9" * 5000])
def test_a_malformed_quantity_is_an_error(text):
    with pytest.raises(InputError, match="is not a quantity"):
        parse_quantity(text)
    assert whole_quantity(text) is None


@pytest.mark.parametrize(("text", "seconds"), [("28s", 28), ("5m", 300), ("1m30s", 90), ("250ms", 0.25), ("0", 0)])
def test_go_durations(text, seconds):
    assert parse_duration_s(text) == seconds


@given(st.lists(devices, min_size=1, max_size=8, unique_by=lambda device: device.id))
def test_a_register_value_survives_a_round_trip(listed):
    expected = Register(tuple(listed), answers_handshake=True, is_ours=True)
    assert decode_register(encode_register(listed), family="NVIDIA") == expected


@pytest.mark.parametrize(
    ("value", "mode", "answers"),
    [
        pytest.param(
            "GPU-a,10,24576,100,NVIDIA A30,0,true:GPU-b,10,24576,100,NVIDIA A30,1,false:", "", True, id="v2.4"
        ),
        pytest.param(
            "GPU-a,10,24576,100,NVIDIA A30,0,true,0:GPU-b,10,24576,100,NVIDIA A30,1,false,1:", "", True, id="8"
        ),
        pytest.param(
            "GPU-a,10,24576,100,NVIDIA A30,0,true,0,mps:GPU-b,10,24576,100,NVIDIA A30,1,false,1,mps:",
            "mps",
            True,
            id="v2.5",
        ),
        pytest.param(
            '[{"id":"GPU-a","count":10,"devmem":24576,"devcore":100,"type":"NVIDIA A30","mode":"hami-core",'
            '"health":true,"custominfo":{"x":1}},'
            '{"id":"GPU-b","index":1,"numa":1,"count":10,"devmem":24576,"devcore":100,'
            '"type":"NVIDIA A30","mode":"hami-core"}]',
            "hami-core",
            False,
            id="v2.8, where no health means unhealthy",
        ),
    ],
)
def test_every_generation_of_the_register_is_read(value, mode, answers):
    kind = Kind("NVIDIA", "NVIDIA A30", mode, Amount(10, 24576, 1000))
    expected = Device("GPU-a", kind, 0, 0), Device("GPU-b", kind, 1, 1, "its plugin reports it as unhealthy")
    assert decode_register(value, family="NVIDIA") == Register(expected, answers, is_ours=False)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("GPU-a,10,24576:", "3 fields"),
        ("GPU-a,10,lots,100,NVIDIA A30,0,true:", "'lots' is not a whole number"),
        ('[{"id":"GPU-a","devmem":-1}]', "devmem"),
        ('[{"id":"GPU-a"},{"id":"GPU-a"}]', "twice"),
        ('[{"id":"GPU-a,NVIDIA"}]', "not a device id"),
        ('[{"id":"GPU-a"', "truncated"),
        ('[{"id":"a","x":' + "[" * 100_000, "nested too deeply"),
        ("".join(f"GPU-{i},1,1,1,NVIDIA,0,true:" for i in range(129)), "the limit is 128"),
    ],
    ids=lambda value: value[:30],
)
def test_a_corrupt_register_names_its_fault(value, cause):
    with pytest.raises(InputError, match=cause):
        decode_register(value, family="NVIDIA")


@given(st.lists(st.lists(grants, max_size=3).map(tuple), max_size=5))
def test_an_assignment_survives_a_round_trip(segments):
    assert decode_segments(encode_segments(segments, family="NVIDIA")) == [each for each in segments if each]


@pytest.mark.parametrize(
    "value",
    [
        "GPU-a,NVIDIA,3000,30:;",
        ";GPU-a,NVIDIA,3000,30:;",
        "GPU-a,NVIDIA,3000,30:;;",
        "GPU-a,NVIDIA,3000,30:;,,0,0:;",
        "GPU-a[1-0],NVIDIA,3000,30:;",
        "GPU-a,NVIDIA,3000,30,extra:;",
    ],
)
def test_every_generation_of_the_assignment_is_read(value):
    assert decode_segments(value) == [(Grant("GPU-a", Amount(1, 3000, 300)),)]


@pytest.mark.parametrize("value", ["GPU-a,NVIDIA,3000:;", "GPU-a,NVIDIA,-3000,0:;", "GPU-a,NVIDIA,3k,0:;"])
def test_a_corrupt_assignment_is_an_error(value):
    with pytest.raises(InputError):
        decode_segments(value)


def test_the_lock_is_written_in_utc_and_read_in_any_zone():
    shanghai = datetime(2025, 3, 1, 18, tzinfo=timezone(timedelta(hours=8)))
    assert encode_lock(Owner("default", "train-0"), shanghai) == "2025-03-01T10:00:00Z,default,train-0"
    assert decode_lock("2025-03-01T18:00:00+08:00,default,train-0") == Owner("default", "train-0")
    assert decode_lock("2025-03-01T10:00:00Z") is None


@pytest.mark.parametrize("value", ["", "yesterday,ns,p", "2025-03-01T10:00:00Z,ns", "2025-03-01T10:00:00Z,ns,../../x"])
def test_a_corrupt_lock_is_an_error(value):
    with pytest.raises(InputError, match="TIME,NAMESPACE,POD"):
        decode_lock(value)


@pytest.mark.parametrize(
    ("value", "state"),
    [
        ("Requesting_2025-03-01 10:00:00", Handshake.REQUESTING),
        ("Deleted_2025-03-01 10:00:00", Handshake.DELETED),
        ("Reported 2025-03-01 10:00:00.000000 +0000 UTC", Handshake.REPORTED),
    ],
)
def test_handshake_values(value, state):
    assert decode_handshake(value) is state
    assert encode_handshake(state, datetime(2025, 3, 1, 10, tzinfo=UTC)) == value


@given(st.text(alphabet='GPU-a,:;[]{}"0123456789.eEkKi+ truenl\n\0') | st.text())
def test_any_text_is_either_read_or_refused_in_one_short_line(text):
    def register(value):
        return decode_register(value, family="NVIDIA")

    for decode in (register, decode_segments, decode_lock, parse_quantity, parse_duration_s):
        message = ""
        try:
            decode(text)
        except InputError as error:
            message = str(error)
        assert "\n" not in message
        assert len(message) < 1024


@given(st.text(), st.lists(st.builds(Owner, st.text(), st.text()), max_size=32))
def test_sharers_count_only_beside_the_lock_that_they_were_written_with(lock, pods):
    shared = {SHARED_LOCK: encode_sharers(lock, pods)}
    assert sharers_of({**shared, NODE_LOCK: lock}) == pods
    assert sharers_of({**shared, NODE_LOCK: f"{lock}x"}) == sharers_of(shared) == []


def test_version_1_of_the_shared_lock_is_read_and_a_corrupt_one_counts_as_absent():
    stored = '{"version":1,"lock":"2026-12-31T10:00:00Z,team,a","pods":[["team","a"],["lab","b"]]}'
    node = {NODE_LOCK: "2026-12-31T10:00:00Z,team,a", SHARED_LOCK: stored}
    assert sharers_of(node) == [Owner("team", "a"), Owner("lab", "b")]
    assert sharers_of({**node, SHARED_LOCK: stored[:-5]}) == []
