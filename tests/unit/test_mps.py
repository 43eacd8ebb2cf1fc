"""The agent's driver and the supervisor together, on the fake NVML and a fake control program."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.builders import ROOT
from tests.cluster import eventually
from tests.fake_cuda.boxes import Node
from vendors.driver import DriverError, Mount
from vendors.nvidia.mps.control import Control
from vendors.nvidia.mps.folder import MpsFolder
from vendors.nvidia.mps.link import MpsSettings
from vendors.nvidia.mps.modes import ComputeModes
from vendors.nvidia.mps.supervisor import FAILURES_BEFORE_RESTART, Supervisor
from vendors.nvidia.sharing import Sharing

DEFAULT, PROHIBITED, EXCLUSIVE = 0, 2, 3


class Site:
    def __init__(self, machine, clock):
        self.machine = machine
        machine.install("A100-40GB", "A100-40GB")
        self.folder = MpsFolder(machine.folder / "mps")
        self.node = Node(machine.folder, machine.source(clock), None, env={})
        self.restart_supervisor()

    def restart_supervisor(self, **options):
        self.supervisor = Supervisor(self.folder, Control(self.folder, **options), ComputeModes(self.machine.root))

    def set_modes(self, *modes, limits=None, **driver):
        settings = MpsSettings(self.folder.root, Path("/dev/shm/slicewise-mps"))
        card_modes = {str(index): mode for index, mode in enumerate(modes)}
        self.node.configure({"mps": settings, "card_modes": card_modes, **driver}, **limits or {})

    def faults(self):
        """After a round of each side."""
        self.node.supervise(), self.node.supervise(), self.supervisor.step(), self.node.supervise()
        return [device.fault for device in self.node.devices]

    def settle(self):
        eventually(lambda: self.faults() == ["", ""], within_s=10)

    def starts(self):
        log = self.folder.logs / "control.log"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def daemon_is_up(self):
        return (self.folder.pipes / "control").exists()

    def compute_modes(self):
        return [ComputeModes(self.machine.root).get(device.id) for device in self.node.devices]

    def set_clients(self, *cards):
        (self.machine.folder / "mps-clients").write_text("".join(f"{card} {700 + card}\n" for card in cards))


@pytest.fixture
def site(nvml_machine, clock, monkeypatch):
    monkeypatch.setenv("PATH", f"{ROOT}/tests/fake_mps:{Path(sys.executable).parent}:{os.defpath}")
    made = Site(nvml_machine, clock)
    with made.node.undo:
        yield made
    for start in made.starts()[-1:]:
        with suppress(ProcessLookupError):
            os.kill(start["pid"], signal.SIGKILL)


def test_a_card_is_unhealthy_until_its_daemon_answers(site):
    site.set_modes("mps", "hami-core")
    assert [(d.kind.mode, "set devicePlugin.mps.enabled" in d.fault) for d in site.node.devices] == [
        ("mps", True),
        ("hami-core", False),
    ]
    site.settle()
    assert ([start["cards"] for start in site.starts()], site.compute_modes()) == (
        [[site.node.devices[0].id]],
        [EXCLUSIVE, DEFAULT],
    )


def test_what_a_client_gets(site):
    def variables(box):
        return {name.removeprefix("CUDA_MPS_"): value for name, value in box.handover.env.items() if "MPS" in name}

    site.set_modes("mps", "mps")
    first, second = (device.id for device in site.node.devices)
    share, whole = site.node.box(3000, 5000, cores=30), site.node.box(40960, cores=100)
    pipe = {"PIPE_DIRECTORY": "/run/slicewise-mps"}
    assert variables(share) == {
        **pipe,
        "PINNED_DEVICE_MEM_LIMIT": f"{first}=3000M,{second}=5000M",
        "ACTIVE_THREAD_PERCENTAGE": "30",
    }
    assert [(card.memory_bytes, card.cores) for card in share.limits().cards] == [(3000 << 20, 0), (5000 << 20, 0)]
    mounts = [
        Mount("/run/slicewise-mps", str(site.folder.pipes), False),
        Mount("/dev/shm", "/dev/shm/slicewise-mps", False),
    ]
    assert (variables(whole), whole.handover.mounts, share.handover.mounts[:2]) == (pipe, mounts, mounts)
    assert variables(site.node.box(3000)).keys() == {*pipe, "PINNED_DEVICE_MEM_LIMIT"}
    site.set_modes("mps", "hami-core", limits={"observe_only": True})
    assert variables(site.node.box(3000, cores=30)) == pipe
    with pytest.raises(DriverError, match="different modes"):
        site.node.box(1000, 1000)


def test_a_card_takes_at_most_48_clients_or_16_before_turing(site):
    site.machine.install("A30", "A30", "A30", states={1: "pascal"})
    site.set_modes("mps", "mps", sharing=Sharing(split_count=100))
    assert [device.kind.capacity.slots for device in site.node.devices] == [48, 16, 100]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_a_daemon_that_fails_withdraws_its_cards_and_is_restarted(site, fate):
    site.restart_supervisor(timeout_s=0.5 if fate == signal.SIGSTOP else 3, multi_user=True)
    site.set_modes("mps", "mps")
    site.settle()
    os.kill(site.starts()[0]["pid"], fate)
    assert ["its MPS daemon is down" in fault for fault in site.faults()] == [True, True]
    for _ in range(FAILURES_BEFORE_RESTART):
        site.faults()
    site.settle()
    assert [start["flags"] for start in site.starts()] == [["-f", "-M"]] * 2
    assert not Path(f"/proc/{site.starts()[0]['pid']}").exists()


def test_the_daemon_outlives_the_agent_and_is_adopted_by_the_next_supervisor(site, monkeypatch):
    site.set_modes("mps", "mps")
    site.settle()
    site.node.box(1000)
    site.set_modes("mps", "mps")
    site.restart_supervisor()
    assert (site.faults(), len(site.starts())) == (["", ""], 1)
    later = time.monotonic() + 20
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert ["is not running" in device.fault for device in site.node.driver.poll()] == [True, True]


def test_a_card_leaves_only_when_it_has_neither_pods_nor_clients(site):
    (site.machine.folder / "compute-mode-1").write_text(str(PROHIBITED))
    site.set_modes("mps", "mps")
    site.settle()
    site.node.box(1000, cards=[1])
    site.set_clients(0)

    site.set_modes("mps", "hami-core")
    waiting = ["", "it leaves MPS mode once its clients have ended"]
    assert (site.faults(), site.compute_modes()) == (waiting, [EXCLUSIVE] * 2)
    site.node.boxes.clear(), site.set_clients(0, 1)
    assert (site.faults(), site.compute_modes()) == (waiting, [EXCLUSIVE] * 2)
    site.set_clients(0)
    assert (site.faults(), site.compute_modes()) == (["", ""], [EXCLUSIVE, PROHIBITED])

    site.set_modes("hami-core", "hami-core")
    assert (site.faults(), site.daemon_is_up()) == (waiting[::-1], True)
    site.set_clients()
    assert (site.faults(), site.daemon_is_up(), site.compute_modes()) == (["", ""], False, [DEFAULT, PROHIBITED])
    assert len(site.starts()) == 1


def test_a_card_joins_once_its_pods_and_the_daemon_s_clients_have_ended(site):
    site.set_modes("mps", "hami-core")
    site.settle()
    site.node.box(1000, cards=[1])
    site.set_clients(0)
    site.set_modes("mps", "mps")
    assert (site.faults(), site.compute_modes()) == (
        ["", "it enters MPS mode once its pods have ended"],
        [EXCLUSIVE, DEFAULT],
    )
    site.node.boxes.clear()
    assert site.faults() == ["", "the MPS daemon takes in a new card only when it has no clients"]
    site.set_clients()
    site.settle()
    assert [len(start["cards"]) for start in site.starts()] == [1, 2]


def test_a_missing_control_program_is_named(site, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    site.set_modes("mps", "hami-core")
    assert "nvidia-cuda-mps-control is not on the PATH" in site.faults()[0]


def test_a_lost_card_does_not_keep_the_daemon_from_the_others(site):
    site.set_modes("mps", "mps")
    site.machine.install("A100-40GB", "A100-40GB", failed=[1])
    eventually(lambda: site.faults()[0] == "", within_s=10)
    assert (site.faults()[0], len(site.starts())) == ("", 1)


def test_files_of_format_version_1_still_open(tmp_path):
    for name in ("wish", "status"):
        (tmp_path / f"{name}.json").write_bytes((ROOT / f"tests/fixtures/mps-{name}-v1.json").read_bytes())
    folder = MpsFolder(tmp_path)
    assert (folder.wish().cards, folder.status().modes_before) == ({"GPU-a"}, {"GPU-a": DEFAULT})
