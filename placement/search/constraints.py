"""What keeps a pod off a node before its devices are looked at, as kube-scheduler's own filters see it."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import field

from protocol.objects import Node, Pod, Record
from protocol.objects import Taint as Taint  # Released under this module too.
from protocol.quantity import whole_quantity
from protocol.requests import Host
from protocol.selectors import CORDON_TAINT, affinity_allows, untolerated_taints
from protocol.selectors import NodeTerm as NodeTerm  # Released under this module too.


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


class Particulars(Record):
    """The fields of a pod that the scheduler has no need of."""

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def last_word(self) -> str:
        return "".join(each.message for each in self.status.conditions if each.type == "PodScheduled")


class Obstacle(NamedTuple):
    cause: str
    """Nodes with the same one are counted together."""
    cure: str
    figures: str = ""
    nearness: int = 0


def obstacles(pod: Pod, more: Particulars, node: Node, *, host: Host, free: Host, pods: int) -> Iterator[Obstacle]:
    labels, taints = node.metadata.labels, untolerated_taints(pod, node)
    for name in dict.fromkeys(f"{taint.key}={taint.value}".rstrip("=") + f":{taint.effect}" for taint in taints):
        if name.startswith(CORDON_TAINT.key):
            yield Obstacle("the node is cordoned", "uncordoning the node")
        else:
            yield Obstacle(f"the pod does not tolerate the taint {name}", f"a toleration of {name}")
    for key, value in (more.spec.node_selector or {}).items():
        if labels.get(key) != value:
            yield Obstacle(f"the node lacks the label {key}={value}", f"leaving {key} out of nodeSelector")
    if not affinity_allows(pod, node):
        yield Obstacle("the pod's node affinity rules it out", "leaving out the node affinity")
    for name, unit, needed, left in (("cpu", "m", host[0], free[0]), ("memory", "Mi", host[1], free[1])):
        if needed > (left := max(left, 0)):
            figures = f"needs {needed}{unit}, the best node has {left}{unit} free"
            yield Obstacle(f"too little {name}", f"{name} {left}{unit}" if left else "", figures, left)
    if (most := whole_quantity(node.status.allocatable.get("pods", ""))) is not None and pods >= most:
        yield Obstacle("the node has as many pods as it takes", "")
