from types import SimpleNamespace

import pytest

from deviceplugin.node.reports.activity import ActivityReporter
from deviceplugin.node.timings import Timings
from deviceplugin.node.usage.samples import Sample, take_samples
from protocol import keys
from protocol.codecs.activity import Activity, encode_activity, read_activity
from protocol.devices import Amount, Grant
from tests.builders import as_pod, share
from vendors.common.driver import DeviceUse, Process, ShareUse, Tenant

MIB = 2**20
START_S = 1_800_000_000


def tenant(name, pid):
    return Tenant(as_pod(share(1000, name=name)), "main", [Grant("GPU-a", Amount(1, 1000))], frozenset({pid}))


@pytest.mark.parametrize(
    ("use", "processes", "used_milli"),
    [
        (DeviceUse(busy_percent=0), [], [0, 0]),
        (DeviceUse(busy_percent=30, busy_percent_by_pid={1: 30}), [], [300, 0]),
        (DeviceUse(busy_percent=30, busy_percent_by_pid={99: 30}), [], [None, None]),
        (DeviceUse(busy_percent=30), [], [None, None]),
        (DeviceUse(), [], [None, None]),
        (DeviceUse(memory_bytes=550 * MIB), [Process(1, 500)], [None, 0]),
        (DeviceUse(memory_bytes=550 * MIB), [], [None, None]),
        (DeviceUse(memory_bytes=0), None, [None, None]),
    ],
)
def test_what_the_card_does_not_tell_counts_as_work(use, processes, used_milli):
    listed = {} if processes is None else {"GPU-a": processes}
    samples = take_samples([tenant("a", 1), tenant("b", 2)], [], {"GPU-a": use}, listed, []).values()
    assert [each.used_milli for each in samples] == used_milli
    assert [each.last_worked_s for each in samples] == [None if milli == 0 else 0 for milli in used_milli]


@pytest.mark.parametrize(("idle_s", "is_paused", "worked_s"), [(None, False, None), (3, False, 3), (900, True, 0)])
def test_a_kernel_or_a_pause_counts_as_work_and_held_memory_does_not(idle_s, is_paused, worked_s):
    own = tenant("a", 1)
    seen = ShareUse(own, 0, 1000 * MIB, 0, 700 * MIB, 0, 0, 0, idle_s, True, 0, 0, is_paused)
    [sample] = take_samples([own], [], {"GPU-a": DeviceUse(busy_percent=0)}, {}, [seen]).values()
    assert (sample.last_worked_s, sample.held_mib) == (worked_s, {"main": 700})


class Node:
    def __init__(self):
        self.now_s, self.writes = 0, 0
        self.pod = as_pod(share(10000, name="p"))
        self.pod.status.phase = "Running"
        self.restart()

    def restart(self):
        view, timings = SimpleNamespace(live_pods={"uid-p": self.pod}), Timings(clock=lambda: self.now_s)
        self.reporter = ActivityReporter(
            None, view, timings, idle_after_s=1800, wall_clock=lambda: START_S + self.now_s
        )

    def run(self, minutes, sample):
        for _ in range(6 * minutes):
            self.now_s += 10
            self.reporter.add_samples("NVIDIA", {"uid-p": sample} if sample else {})
            for pod, activity in self.reporter.due():
                pod.metadata.annotations[keys.ACTIVITY] = encode_activity(activity)
                self.writes += 1
        return read_activity(self.pod)


def test_steady_work_is_written_once_and_idleness_when_it_changes():
    node = Node()
    shown = node.run(240, Sample(400, 0, {"main": 900}))
    assert (node.writes, shown.idle_since, shown.used_milli, shown.peak_mib) == (1, 0, 400, {"main": 900})
    assert node.run(29, Sample()).idle_since == 0
    assert node.run(2, Sample()).idle_since == START_S + 240 * 60
    assert node.run(300, Sample()).idle_since_s(START_S + node.now_s) == START_S + 240 * 60
    assert node.run(1, Sample(10, 0)).idle_since == 0


def test_a_time_without_samples_or_a_restart_ends_idleness_and_keeps_the_peak():
    node = Node()
    assert node.run(31, Sample(held_mib={"main": 900})).idle_since
    assert not node.run(2, None).idle_since
    assert node.run(31, Sample()).idle_since
    node.restart()
    shown = node.run(1, Sample(held_mib={"main": 5}))
    assert (shown.idle_since, shown.peak_mib) == (0, {"main": 900})


def test_a_report_that_is_not_renewed_means_busy():
    report = Activity(1, at=START_S, idle_since=START_S - 1800)
    assert [report.idle_since_s(START_S + hours * 3600) for hours in (1, 2)] == [START_S - 1800, None]
