from types import SimpleNamespace

from deviceplugin.node.reports.pod_use import PodUseReporter
from deviceplugin.node.timings import Timings
from protocol import keys
from protocol.codecs.reports import encode_memory
from protocol.devices import Amount, Grant
from tests.builders import as_pod, share
from vendors.common.driver import ShareUse, Tenant

MIB = 2**20


class Node:
    """Its pods have 10,000 MiB each."""

    def __init__(self, pods):
        self.now_s = 0.0
        self.pods = {f"uid-p{number}": as_pod(share(10000, name=f"p{number}")) for number in range(pods)}
        self.reporter = PodUseReporter(None, SimpleNamespace(live_pods=self.pods), Timings(clock=lambda: self.now_s))

    def written(self, used_mib, *, after_s):
        self.now_s += after_s
        tenants = (Tenant(pod, "main", [Grant("GPU-a", Amount(1, 10000))]) for pod in self.pods.values())
        shares = [ShareUse(each, 0, 10000 * MIB, 0, used_mib * MIB, 0, 0, 0, None, True, 0, 0) for each in tenants]
        self.reporter.set_shares("NVIDIA", shares)
        due = self.reporter.take_due(after_s=after_s)
        for pod, used in due:
            pod.metadata.annotations[keys.POD_USE] = encode_memory(used)
        return [pod.metadata.name for pod, _ in due]


def test_a_pod_s_use_is_written_again_only_after_a_large_change_and_a_pause():
    node = Node(1)
    rounds = [(0, 2), (300, 2), (5000, 2), (5000, 60), (5900, 600)]
    assert [len(node.written(mib, after_s=after_s)) for mib, after_s in rounds] == [0, 1, 0, 1, 0]


def test_a_busy_node_writes_twice_a_minute_and_leaves_no_pod_out():
    node = Node(40)
    written = [name for step in range(60) for name in node.written(1000 + step % 2 * 5000, after_s=30)]
    assert (len(written), len(set(written))) == (69, 40)
