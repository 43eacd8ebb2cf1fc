import asyncio
from types import SimpleNamespace

from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.reports.device_reporter import DeviceReporter
from deviceplugin.node.timings import Timings
from protocol import keys
from protocol.codecs.reports import decode_memory
from protocol.devices import Amount, Device, Kind
from protocol.topology import build_topology
from tests.builders import LOCK, as_node, as_pod, node, pod
from tests.unit.deviceplugin.test_checkpoint import HOLDERS
from vendors.common.driver import DeviceUse


def test_the_tree_is_written_when_it_changes_and_only_then(tmp_path):
    record, checkpoint, writes = as_node(node()), Checkpoint(tmp_path), []

    async def annotate_node(name, annotations):
        writes.append(annotations)
        record.metadata.annotations |= annotations

    def writes_in(rounds):
        writes.clear()
        for _ in range(rounds):
            asyncio.run(reporter.publish(record))
        return len(writes)

    api, view = SimpleNamespace(annotate_node=annotate_node), SimpleNamespace(name="n1")
    reporter = DeviceReporter(api, view, checkpoint, [], before_round=None)
    devices = [Device("GPU-a", Kind("NVIDIA", "T4", "", Amount(10, 15000, 1000)))]
    reporter.set_devices("NVIDIA", devices, build_topology({}, {}))
    assert (writes_in(1), writes_in(5)) == (1, 0)
    checkpoint.record(as_pod(pod()), "NVIDIA", HOLDERS)
    record.metadata.annotations[LOCK] = "held by a burst"
    assert (writes_in(5), writes_in(1), writes_in(10)) == (0, 1, 0)


def test_use_is_reported_again_only_after_a_large_change_and_a_pause(tmp_path):
    record, clock = as_node(node()), SimpleNamespace(now_s=0.0)

    async def annotate_node(name, annotations):
        record.metadata.annotations |= annotations

    api, view = SimpleNamespace(annotate_node=annotate_node), SimpleNamespace(name="n1")
    timings = Timings(clock=lambda: clock.now_s, use_report_spacing_s=60)
    reporter = DeviceReporter(api, view, Checkpoint(tmp_path), [], before_round=None, timings=timings)
    device = Device("GPU-a", Kind("NVIDIA", "T4", "", Amount(10, 10000, 1000)))

    def reported_mib(*, used_mib, at_s):
        clock.now_s = at_s
        reporter.set_uses([(device, DeviceUse(memory_bytes=used_mib * 2**20))])
        asyncio.run(reporter.publish(record))
        return decode_memory(record.metadata.annotations[keys.DEVICE_USE])[device.id]

    assert reported_mib(used_mib=1000, at_s=0) == 1000
    assert reported_mib(used_mib=9000, at_s=59) == 1000
    assert reported_mib(used_mib=1500, at_s=60) == 1000
    assert reported_mib(used_mib=1501, at_s=60) == 1501
