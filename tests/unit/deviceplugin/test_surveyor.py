import asyncio
from types import SimpleNamespace

from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.surveyor import Surveyor
from protocol.devices import Amount, Device, Kind
from protocol.topology import build_topology
from tests.builders import LOCK, as_node, as_pod, node, pod
from tests.unit.deviceplugin.test_checkpoint import HOLDERS


def test_the_tree_is_written_when_it_changes_and_only_then(tmp_path):
    record, checkpoint, writes = as_node(node()), Checkpoint(tmp_path), []

    async def annotate_node(name, annotations):
        writes.append(annotations)
        record.metadata.annotations |= annotations

    def writes_in(rounds):
        writes.clear()
        for _ in range(rounds):
            asyncio.run(surveyor.publish(record))
        return len(writes)

    api, view = SimpleNamespace(annotate_node=annotate_node), SimpleNamespace(name="n1")
    surveyor = Surveyor(api, view, None, checkpoint, [])
    devices = [Device("GPU-a", Kind("NVIDIA", "T4", "", Amount(10, 15000, 1000)))]
    surveyor.set_devices("NVIDIA", devices, build_topology({}, {}))
    assert (writes_in(1), writes_in(5)) == (1, 0)
    checkpoint.record(as_pod(pod()), "NVIDIA", HOLDERS)
    record.metadata.annotations[LOCK] = "held by a burst"
    assert (writes_in(5), writes_in(1), writes_in(10)) == (0, 1, 0)
