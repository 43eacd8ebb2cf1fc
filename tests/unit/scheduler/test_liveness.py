import pytest

from protocol.codecs.handshake import Handshake
from protocol.codecs.register import decode_register, encode_register
from protocol.devices import Amount, Device, Kind
from scheduler.service.liveness import ASK_INTERVAL_S, Liveness
from scheduler.settings import ANSWER_TIMEOUT_S
from tests.builders import HANDSHAKE, as_node, node
from vendors.nvidia.family import Nvidia

TEXT = "GPU-a,10,24000,100,NVIDIA A30,0,true:"
HAMI_JSON = '[{"id":"GPU-a","count":10,"devmem":24000,"devcore":100,"type":"NVIDIA A30","health":true}]'
OURS = encode_register([Device("GPU-a", Kind("NVIDIA", "NVIDIA A30", "", Amount(10, 24000, 1000)))])

ASK, GIVE_UP = ("n1", HANDSHAKE, Handshake.REQUESTING), ("n1", HANDSHAKE, Handshake.DELETED)


@pytest.fixture
def liveness(clock):
    return Liveness(clock=clock)


def see(liveness, register, handshake, name="n1"):
    seen = as_node(node(name=name, annotations={HANDSHAKE: handshake}))
    return liveness.observe(seen, Nvidia().names, decode_register(register, family="NVIDIA"))


@pytest.mark.parametrize("register", [TEXT, OURS], ids=["up to v2.7", "ours"])
def test_a_plugin_that_stops_answering_is_down_until_it_reports(liveness, clock, register):
    assert see(liveness, register, "Reported 1999-01-01")
    assert liveness.next_write() == ASK
    assert see(liveness, register, "Requesting_1999.01.01 00:00:00")  # The time in it is not ours, and not read.
    clock.now += ANSWER_TIMEOUT_S - 1
    assert liveness.next_write() is None
    clock.now += 1
    assert liveness.next_write() == GIVE_UP
    assert not see(liveness, register, "Deleted_x")
    assert not see(liveness, register, "Requesting_x")
    assert see(liveness, register, "Reported x")


def test_a_plugin_that_answers_is_asked_again_after_the_interval(liveness, clock):
    see(liveness, OURS, "Requesting_x")
    see(liveness, OURS, "Reported x")
    assert liveness.next_write() is None
    clock.now += ASK_INTERVAL_S
    assert liveness.next_write() == ASK


@pytest.mark.parametrize("left_behind", ["", "Deleted_x", "nonsense"])
def test_a_plugin_that_never_answers_is_asked_once_and_stays_alive(liveness, clock, left_behind):
    assert see(liveness, HAMI_JSON, left_behind)
    assert liveness.next_write() == ASK
    assert see(liveness, HAMI_JSON, "Requesting_x")
    clock.now += 3600
    assert liveness.next_write() is None


def test_a_node_comes_back_when_a_plugin_that_never_answers_replaces_ours(liveness):
    assert not see(liveness, OURS, "Deleted_x")
    assert see(liveness, HAMI_JSON, "Deleted_x")


def test_a_write_that_the_watch_never_shows_is_tried_again(liveness, clock):
    see(liveness, OURS, "")
    assert [liveness.next_write(), liveness.next_write()] == [ASK, None]
    clock.now += ASK_INTERVAL_S
    assert liveness.next_write() == ASK


def test_a_new_node_is_asked_before_those_that_have_answered(liveness):
    see(liveness, OURS, "Requesting_x", name="old")
    see(liveness, OURS, "Reported x", name="old")
    see(liveness, OURS, "Reported x")
    assert liveness.next_write() == ASK


def test_a_family_without_a_handshake_is_alive_and_never_asked(liveness):
    names = Nvidia().names._replace(handshake="")
    assert liveness.observe(as_node(node()), names, decode_register(TEXT, family="NVIDIA"))
    assert liveness.next_write() is None
