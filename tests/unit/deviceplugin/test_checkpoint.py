import shutil
import sys

import pytest

from deviceplugin.node.checkpoint import Answer, Checkpoint
from lab.processes import run
from protocol.accounting.holders import Holder
from protocol.codecs.tree import Consumer
from protocol.devices import Amount, Grant
from protocol.objects import Role
from tests.builders import ROOT, as_pod, pod
from vendors.common.driver import Handover, Mount

HOLDERS = [
    Holder("warm-up", Role.INIT, (Grant("GPU-a", Amount(1, 8000, 0)),)),
    Holder("main", Role.APP, (Grant("GPU-a", Amount(1, 3000, 300)), Grant("GPU-b", Amount(1, 3000, 300)))),
]
VERSION_1 = ROOT / "tests/fixtures/checkpoint-v1.json"


def test_a_restart_keeps_the_live_pods(tmp_path):
    checkpoint = Checkpoint(tmp_path)
    checkpoint.record(as_pod(pod(name="gone")), "NVIDIA", HOLDERS)
    checkpoint.keep_only(lambda uid: uid != "uid-gone")
    checkpoint.record(as_pod(pod()), "NVIDIA", HOLDERS)
    reopened = Checkpoint(tmp_path)
    assert (reopened.served("uid-p", "NVIDIA"), reopened.served("uid-gone", "NVIDIA")) == (HOLDERS, [])


def test_format_version_1_opens(tmp_path):
    shutil.copy(VERSION_1, tmp_path / "checkpoint.json")
    assert Checkpoint(tmp_path).served("uid-p", "NVIDIA") == HOLDERS


@pytest.mark.parametrize(("old", "new"), [(b"8000", b"9000"), (b'"version":1', b'"version":99'), (b"}}}", b"")])
def test_an_unreadable_file_is_kept_aside(tmp_path, caplog, old, new):
    damaged = VERSION_1.read_bytes().replace(old, new)
    (tmp_path / "checkpoint.json").write_bytes(damaged)
    assert Checkpoint(tmp_path).served("uid-p", "NVIDIA") == []
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [damaged]
    assert "rebuilding it" in caplog.text


def test_it_keeps_the_configured_keys_and_the_answer_and_derives_each_device_s_consumers(tmp_path):
    answer = Answer(["GPU-a-0", "GPU-b-0"], Handover({"A": "b"}, [Mount("/in", "/out")]))
    record = as_pod(pod(labels={"team": "a", "other": "b"}, annotations={"job": "7", "secret": "x"}))
    Checkpoint(tmp_path, labels=["team", "absent"], annotations=["job"]).record(record, "NVIDIA", HOLDERS, [answer])
    reopened = Checkpoint(tmp_path)
    assert reopened.answers("uid-p", "NVIDIA") == [Answer([]), answer]
    assert reopened.consumers() == {
        card: [Consumer("default/p/uid-p", load, {"team": "a"}, {"job": "7"})]
        for card, load in (("GPU-a", Amount(1, 8000, 300)), ("GPU-b", Amount(1, 3000, 300)))
    }


WRITER = """
import os, pathlib, resource, signal, sys
from deviceplugin.node.checkpoint import Checkpoint
from protocol.objects import Metadata, Pod

folder = pathlib.Path(sys.argv[1])
original = (folder / "checkpoint.json").read_bytes()

def survivors(arm):
    (folder / "checkpoint.json").write_bytes(original)
    if not (pid := os.fork()):
        checkpoint = Checkpoint(folder)
        arm()
        checkpoint.record(Pod(Metadata("q", "default", "uid-q")), "NVIDIA", checkpoint.served("uid-p", "NVIDIA"))
        os._exit(0)
    was_killed = os.WIFSIGNALED(os.waitpid(pid, 0)[1])
    print(was_killed, *sorted(uid for uid in Checkpoint(folder).uids()), flush=True)
    return was_killed

def at_call(number):
    calls = iter(range(number, -1, -1))
    sys.setprofile(lambda _, event, __: event[0] == "c" and not next(calls) and os.kill(os.getpid(), signal.SIGKILL))

def at_byte(number):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (number, number))

for arm, step in ((at_call, 1), (at_byte, 7)):
    number = 0
    while survivors(lambda: arm(number)):
        number += step
"""


def test_a_kill_at_any_point_of_a_write_loses_nothing(tmp_path):
    """Before and after every call that the write makes, and with the file cut short all along its length."""
    shutil.copy(VERSION_1, tmp_path / "checkpoint.json")
    lines = run([sys.executable, "-c", WRITER, tmp_path]).splitlines()
    assert (len(lines) > 200, set(lines)) == (True, {"True uid-p", "True uid-p uid-q", "False uid-p uid-q"})
    assert not list(tmp_path.glob("*.unreadable*"))
