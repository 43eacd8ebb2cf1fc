import shutil

import pytest

from deviceplugin.checkpoint import Checkpoint
from protocol.booking import Holder
from protocol.devices import Amount, Grant
from protocol.objects import Role
from tests.builders import ROOT, as_pod, pod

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
    assert "going by annotations" in caplog.text
