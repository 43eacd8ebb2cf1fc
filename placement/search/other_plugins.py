"""Partitions that other plugins advertise by profile, and whether a new pod is to get those or ours.

Admission has to choose: our nodes need the count resource beside the profile, and a kubelet that has another plugin
would give a whole card for it, or fail the pod.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import structs

from placement.state.node import NodeState
from protocol.devices import Kind
from protocol.errors import InputError
from protocol.family import Families, Family
from protocol.objects import Container, Metadata, Node, NodeStatus, Pod, Resources
from protocol.quantity import whole_quantity
from protocol.refusals import Refusal
from protocol.resources import uncounted_profiles
from protocol.selectors import may_run_on

_NO_NODE = ""


class _PartitionedNode(NamedTuple):
    node: Node
    """Only its name, labels and taints."""
    advertised: Mapping[str, int]


class _Asker(NamedTuple):
    node_name: str
    """_NO_NODE while it waits."""
    counts: Mapping[str, int]


class _Nodes:
    """A sink for all nodes, after the ledger has had them. It keeps those with partitions, ours or another's."""

    def __init__(self, families: Families, states: Mapping[str, NodeState]) -> None:
        self.items: dict[str, _PartitionedNode] = {}
        self._prefixes = tuple(prefix for family in families.values() for prefix in family.names.profile_prefixes)
        self._states = states

    def uids(self) -> Iterable[str]:
        return self.items

    def put(self, node: Node) -> None:
        metadata = node.metadata
        advertised = self._advertised_profiles(node)
        if advertised or self._has_our_partitions(metadata.name):
            kept = Node(Metadata(metadata.name, labels=metadata.labels), node.spec, NodeStatus())
            self.items[metadata.uid] = _PartitionedNode(kept, advertised)
        else:
            self.drop(metadata.uid)

    def drop(self, uid: str) -> None:
        self.items.pop(uid, None)

    def _advertised_profiles(self, node: Node) -> dict[str, int]:
        advertised = {}
        for resource, quantity in node.status.allocatable.items():
            count = whole_quantity(quantity) if resource.startswith(self._prefixes) else None
            if count:
                advertised[resource] = count
        return advertised

    def _has_our_partitions(self, name: str) -> bool:
        state = self._states.get(name)
        return state is not None and any(device.kind.profiles for device in state.inventory.devices)


class _Pods:
    """A sink for all pods. It keeps those that hold, or wait for, another plugin's partitions."""

    def __init__(self, families: Families) -> None:
        self.items: dict[str, _Asker] = {}
        self._names = [family.names for family in families.values() if family.names.profile_prefixes]

    def uids(self) -> Iterable[str]:
        return self.items

    def put(self, pod: Pod) -> None:
        counts = {} if pod.finished else self.asked_by(pod)
        if counts:
            self.items[pod.metadata.uid] = _Asker(pod.spec.node_name, counts)
        else:
            self.drop(pod.metadata.uid)

    def drop(self, uid: str) -> None:
        self.items.pop(uid, None)

    def asked_by(self, pod: Pod) -> dict[str, int]:
        """The most that it has at once, taking sidecars for init containers."""
        counts: dict[str, int] = {}
        for names in self._names:
            for container in pod.spec.containers or ():
                for name, count in uncounted_profiles(container, names).items():
                    counts[name] = counts.get(name, 0) + count
            for container in pod.spec.init_containers or ():
                for name, count in uncounted_profiles(container, names).items():
                    counts[name] = max(counts.get(name, 0), count)
        return counts


class OtherPlugins:
    def __init__(self, families: Families, states: Mapping[str, NodeState]) -> None:
        """`states` is the ledger's own, live mapping of nodes."""
        self.nodes = _Nodes(families, states)
        self.pods = _Pods(families)
        self._families = families
        self._states = states

    def should_serve(self, pod: Pod) -> bool:
        """Theirs exist already, so they go first. Ours are for when those are taken, or the pod cannot go there."""
        if not self.nodes.items:
            return False
        wanted = self.pods.asked_by(pod)
        if not wanted:
            return False
        theirs = [known for known in self.nodes.items.values() if wanted.keys() <= known.advertised.keys()]
        if not theirs:
            return False
        if self._has_room([known for known in theirs if may_run_on(pod, known.node)], wanted):
            return True
        allowed = (known.node for known in self.nodes.items.values() if may_run_on(pod, known.node))
        return not any(self._could_serve(pod, node.metadata.name) for node in allowed)

    def _has_room(self, nodes: list[_PartitionedNode], wanted: Mapping[str, int]) -> bool:
        """After the pods that wait already have had theirs."""
        taken: Counter[tuple[str, str]] = Counter()
        for asker in self.pods.items.values():
            for name, count in asker.counts.items():
                taken[asker.node_name, name] += count
        free_by_node = [
            {name: known.advertised[name] - taken[known.node.metadata.name, name] for name in wanted} for known in nodes
        ]
        for name, count in wanted.items():
            free_in_all = sum(free[name] for free in free_by_node)
            if free_in_all - taken[_NO_NODE, name] < count:
                return False
        return any(all(free[name] >= count for name, count in wanted.items()) for free in free_by_node)

    def _could_serve(self, pod: Pod, node_name: str) -> bool:
        """Whether our plugin there has the profiles, free or not."""
        state = self._states.get(node_name)
        if state is None:
            return False
        kinds = {device.kind for device in state.inventory.devices if device.healthy}
        for family in self._families.values():
            for container, _ in pod.containers():
                for name, count in uncounted_profiles(container, family.names).items():
                    as_ours = _with_limits(container, {name: str(count), family.names.count_resource: str(count)})
                    if not _has_an_offer(family, kinds, as_ours, pod):
                        return False
        return True


def _has_an_offer(family: Family, kinds: Iterable[Kind], container: Container, pod: Pod) -> bool:
    try:
        request = family.request(container, pod.metadata.annotations)
    except InputError:
        return False
    if request is None:
        return False
    return any(not isinstance(family.offers(kind, request), Refusal) for kind in kinds)


def _with_limits(container: Container, limits: Mapping[str, str]) -> Container:
    return structs.replace(container, resources=Resources(dict(limits)))
