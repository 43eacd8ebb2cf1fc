"""The agent's driver and the supervisor together, on the fake NVML, and NVIDIA's control program or a fake one."""

import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests import nvidia_packages
from tests.builders import ROOT
from tests.cluster import eventually
from tests.fake_cuda.boxes import Node
from vendors.common.driver import DriverError, Mount
from vendors.nvidia.mps._output import DaemonOutput
from vendors.nvidia.mps._server import RETRY_AFTER_STEPS
from vendors.nvidia.mps.control import Control
from vendors.nvidia.mps.folder import MpsFolder
from vendors.nvidia.mps.link import MpsSettings
from vendors.nvidia.mps.modes import ComputeModes
from vendors.nvidia.mps.supervisor import FAILURES_BEFORE_RESTART, Supervisor
from vendors.nvidia.sharing import Sharing

DEFAULT, PROHIBITED, EXCLUSIVE = 0, 2, 3
MPS_CONNECTION_FAILED = 805


class Site:
    def __init__(self, machine, clock):
        self.machine = machine
        machine.install("A100-40GB", "A100-40GB")
        self.folder = MpsFolder(machine.folder / "mps")
        self.node = Node(machine.folder, machine.source(clock), None, env={})
        self.controls = []
        self.restart_supervisor()

    def restart_supervisor(self, **options):
        self.control = Control(self.folder, **options)
        self.controls.append(self.control)
        self.supervisor = Supervisor(self.folder, self.control, ComputeModes(self.machine.root))

    def set_modes(self, *modes, limits=None, **driver):
        settings = MpsSettings(self.folder.root, Path("/dev/shm/slicewise-mps"))
        card_modes = {str(index): mode for index, mode in enumerate(modes)}
        self.node.configure({"mps": settings, "card_modes": card_modes, **driver}, **limits or {})

    def faults(self):
        """After a round of each side."""
        self.node.supervise(), self.node.supervise(), self.supervisor.step(), self.node.supervise()
        return [device.fault for device in self.node.devices]

    def settle(self, within_s=10):
        eventually(lambda: self.faults() == ["", ""], within_s=within_s)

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
    for control in made.controls:  # Each waits for the daemon that it started.
        control.stop()


@pytest.fixture
def real_site(site, monkeypatch):
    """R535's daemon and server. The cards' ids are made up, so the server finds none of them on any machine."""
    root = nvidia_packages.debian_driver()
    monkeypatch.setenv("PATH", f"{root}/usr/bin:{root}/usr/sbin")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvidia_packages.debian_libraries()))
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # A socket's path has at most 107 bytes.
        site.folder = MpsFolder(Path(short))
        site.restart_supervisor()
        site.set_modes("mps", "hami-core")
        yield site
        site.control.stop()


def first_fault_with(site, words):
    """The card must take no pod on the way there."""

    def has_come():
        fault, other_card = site.faults()
        if not fault or other_card:
            pytest.fail(f"the faults are {fault!r} and {other_card!r}")
        return words in fault and fault

    return eventually(has_come, within_s=30)


def real_client_status(site):
    code = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    env = {**os.environ, "CUDA_MPS_PIPE_DIRECTORY": str(site.folder.pipes)}
    return int(subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, timeout=60).stdout)


def test_a_real_server_that_cannot_start_keeps_its_cards_out_and_says_why(real_site, caplog):
    caplog.set_level(logging.INFO)
    cause, cure = first_fault_with(real_site, "its server cannot start").split("; ", 1)
    assert "no CUDA-capable device is detected" in cause
    assert "has the cards, hostPID and nvidia-cuda-mps-server" in cure
    assert real_client_status(real_site) == MPS_CONNECTION_FAILED
    assert "its server cannot start" in real_site.faults()[0]
    assert "NEW CLIENT" in caplog.text

    caplog.clear()
    for _ in range(3):
        real_site.faults()
    assert "Cmd:get_default_active_thread_percentage" in (real_site.folder.root / "daemon.out").read_text()
    assert not any(words in caplog.text for words in ("Accepting", "UI", "Cmd:", "100.0"))


def test_a_real_client_s_failure_withdraws_cards_that_were_in_service(real_site):
    first_fault_with(real_site, "its server cannot start")
    first_control, status = real_site.control, real_site.folder.status()
    status.is_up, status.problem = True, ""
    real_site.folder.write(status)
    real_site.restart_supervisor()
    try:
        assert real_site.faults() == ["", ""]
        assert real_client_status(real_site) == MPS_CONNECTION_FAILED
        assert "its server cannot start" in real_site.faults()[0]
    finally:
        first_control.stop()


def test_a_real_daemon_without_its_server_program_keeps_its_cards_out(real_site, monkeypatch):
    monkeypatch.setenv("PATH", f"{nvidia_packages.debian_driver()}/usr/bin")
    assert "nvidia-cuda-mps-server" in first_fault_with(real_site, "its server cannot start")


def test_a_real_daemon_without_multi_user_mode_says_so_and_is_not_hammered(real_site, caplog):
    caplog.set_level(logging.INFO)
    real_site.restart_supervisor(multi_user=True)
    fault = first_fault_with(real_site, "no multi-user mode; unset devicePlugin.mps.multiUser, or get a newer driver")
    assert {real_site.faults()[0] for _ in range(RETRY_AFTER_STEPS - 2)} == {fault}
    assert caplog.text.count("started the daemon") == 1
    assert {real_site.faults()[0] for _ in range(2)} == {fault}
    assert caplog.text.count("started the daemon") == 2


def test_cards_return_once_a_server_starts(site):
    failure = site.machine.folder / "mps-server-fails"
    failure.write_text("out of memory")
    site.set_modes("mps", "hami-core")
    first_fault_with(site, "its server cannot start ('out of memory')")
    failure.unlink()
    site.settle(within_s=60)
    assert len(site.starts()) == 1


def test_the_daemon_s_output_is_read_in_whole_lines_and_does_not_grow_for_ever(tmp_path):
    output = DaemonOutput(tmp_path / "out")
    with output.open_anew() as daemon:
        daemon.write(b"[Control 1] NEW UI\n" * 60_000 + b"[Other 2] Startup\n")
        daemon.flush()
        assert (output.take(), (tmp_path / "out").stat().st_size) == (["Startup"], 0)
        for piece, expected in ((b"[Other 2] Fai", []), (b"led \xff\n", ["Failed \ufffd"])):
            daemon.write(piece)
            daemon.flush()
            assert output.take() == expected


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
