"""What keeps a pod off a node before its devices are looked at, as kube-scheduler's own filters see it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import field

from protocol.objects import Node, Pod, Record, Taint
from protocol.quantity import whole_quantity
from protocol.requests import Host
from protocol.selectors import CORDON_TAINT, affinity_allows, untolerated_taints


class _Gate(Record):
    name: str = ""


class _Spec(Record):
    node_selector: dict[str, str] | None = None
    scheduling_gates: list[_Gate] | None = None


class _Condition(Record):
    type: str = ""
    message: str = ""


class _Status(Record):
    message: str = ""
    conditions: list[_Condition] = field(default_factory=list)


class PodConstraints(Record):
    """The fields of a pod that the scheduler has no need of."""

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def last_word(self) -> str:
        return "".join(condition.message for condition in self.status.conditions if condition.type == "PodScheduled")


class Obstacle(NamedTuple):
    cause: str
    """Nodes with the same one are counted together."""
    cure: str
    figures: str = ""
    nearness: int = 0


def obstacles(pod: Pod, more: PodConstraints, node: Node, *, host: Host, free: Host, pods: int) -> Iterator[Obstacle]:
    yield from rule_obstacles(pod, more.spec.node_selector, node)
    yield from _too_little("cpu", "m", needed=host.cpu_milli, free=free.cpu_milli)
    yield from _too_little("memory", "Mi", needed=host.memory_mib, free=free.memory_mib)
    most_pods = whole_quantity(node.status.allocatable.get("pods", ""))
    if most_pods is not None and pods >= most_pods:
        yield Obstacle("the node has as many pods as it takes", "")


def rule_obstacles(pod: Pod, node_selector: Mapping[str, str] | None, node: Node) -> Iterator[Obstacle]:
    """Those that no eviction can remove: taints, selectors and affinity."""
    for taint in dict.fromkeys(_spelled(taint) for taint in untolerated_taints(pod, node)):
        if taint.startswith(CORDON_TAINT.key):
            yield Obstacle("the node is cordoned", "uncordoning the node")
        else:
            yield Obstacle(f"the pod does not tolerate the taint {taint}", f"a toleration of {taint}")
    for key, value in (node_selector or {}).items():
        if node.metadata.labels.get(key) != value:
            yield Obstacle(f"the node lacks the label {key}={value}", f"leaving {key} out of nodeSelector")
    if not affinity_allows(pod, node):
        yield Obstacle("the pod's node affinity rules it out", "leaving out the node affinity")


def _spelled(taint: Taint) -> str:
    return f"{taint.key}={taint.value}".rstrip("=") + f":{taint.effect}"


def _too_little(resource: str, unit: str, *, needed: int, free: int) -> Iterator[Obstacle]:
    left = max(free, 0)
    if needed > left:
        cure = f"{resource} {left}{unit}" if left else ""
        figures = f"needs {needed}{unit}, the best node has {left}{unit} free"
        yield Obstacle(f"too little {resource}", cure, figures, nearness=left)
