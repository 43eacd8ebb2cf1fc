"""What is broken and who waits, as the gauges that alerts rest on."""

from collections import Counter
from collections.abc import Iterable

from kube.gauges import Gauge, Row
from placement.ledger.ledger import Ledger
from placement.state.node import NodeState
from placement.steps import Steps
from protocol.objects import Node
from protocol.selectors import why_shut
from scheduler.line.waiting import Waiter
from scheduler.service.exposition import Exposition

_GAUGES = (
    Gauge("slicewise_device_healthy", "0 if the device is withdrawn", "devices", "healthy", ("node", "device")),
    Gauge("slicewise_device_cordoned", "1 for each cordoned device", "devices", "cordoned", ("node", "device")),
    Gauge("slicewise_node_schedulable", "0 if it is closed, cordoned or not ready", "nodes", "is_open", ("node",)),
    Gauge("slicewise_node_closed", "1 for each cause that closes a node", "closures", "one", ("node", "reason")),
    Gauge("slicewise_pending_pods", "Pods that found no room", "causes", "pods", ("namespace", "reason")),
    Gauge("slicewise_longest_wait_seconds", "The age of the oldest of them", "waits", "seconds", ("namespace",)),
)


def health_rendering(ledger: Ledger, waiters: Iterable[Waiter], *, now_s: float) -> Steps[Iterable[bytes]]:
    """`now_s` is in seconds since 1970."""
    text = Exposition(_GAUGES, legacy=False, with_zone=False)
    for node in list(ledger.nodes.values()):
        if node.inventory.devices or node.inventory.closed:
            yield from text.add(_tables_of(node, ledger.rules_of(node.name)))

    pods: Counter[tuple[str, str]] = Counter()
    oldest_s: dict[str, float] = {}
    for waiter in list(waiters):
        job = waiter.job
        namespace = job.members[0].pod.metadata.namespace
        pods[namespace, waiter.cause] += len(job.members)
        oldest_s[namespace] = min(oldest_s.get(namespace, now_s), job.created_s or now_s)
        yield
    for (namespace, cause), count in pods.items():
        yield from text.add({"causes": [{"namespace": namespace, "reason": cause, "pods": count}]})
    for namespace, since_s in oldest_s.items():
        yield from text.add({"waits": [{"namespace": namespace, "seconds": round(now_s - since_s)}]})
    return text.pieces()


def _tables_of(node: NodeState, rules: Node | None) -> dict[str, list[Row]]:
    inventory = node.inventory
    families = {*inventory.closed, *(device.kind.family for device in inventory.devices)}
    reasons = {refusal.reason.label for refusal in map(node.closed_to, families) if refusal}
    devices: list[Row] = [
        {
            "node": node.name,
            "device": device.id,
            "healthy": int(device.healthy),
            "cordoned": 1 if device.id in inventory.cordoned else None,
        }
        for device in inventory.devices
    ]
    return {
        "devices": devices,
        "nodes": [{"node": node.name, "is_open": int(not reasons and not (rules and why_shut(rules)))}],
        "closures": [{"node": node.name, "reason": reason, "one": 1} for reason in sorted(reasons)],
    }
