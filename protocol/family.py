"""The vendor hook: all that the webhook, the scheduler and the node agent know of a device family."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from protocol import keys
from protocol.codecs.register import Register, decode_register
from protocol.codecs.shared_lock import IDENTIFIED_BY
from protocol.devices import Amount, Device, Grant, Kind, Offer
from protocol.objects import Container, Node, Pod
from protocol.refusals import Refusal
from protocol.requests import Request
from protocol.topology import Topology

if TYPE_CHECKING:  # Reading a booking takes the families.
    from protocol.booking import Booking


class Names(NamedTuple):
    """A family's resources and annotation keys. One that the family lacks is empty."""

    family: str
    count_resource: str
    """The resource that the kubelet sees."""
    share_resources: frozenset[str]
    """Resources that only size a request. No node advertises them."""
    memory_resource: str
    cores_resource: str
    register: str
    handshake: str
    allocated: str
    to_allocate: str
    foreign_memory: str
    link_scores: str = ""
    memory_unit_mib: int = 1
    """What 1 of the memory resource stands for."""
    other_system_annotations: frozenset[str] = frozenset()
    fraction_resource: str = ""
    """A second resource that the kubelet may see, once for each of a device's `parts`. It counts no devices."""
    profile_prefixes: tuple[str, ...] = ()
    """Of resources that name a partition's profile. Only other plugins advertise them."""
    partitions: str = ""
    existing_partitions: str = ""
    topology: str = ""
    aliases: frozenset[str] = frozenset()
    """Other names for the count resource, which admission adds beside them. No node advertises them."""
    mode_resources: frozenset[str] = frozenset()
    """More that the kubelet may see, depending on the devices' mode. So may those with one of `model_prefixes`."""
    model_prefixes: tuple[str, ...] = ()
    other_memory_units: tuple[tuple[str, int], ...] = ()
    """More resources by which a quota can limit the memory, each with the MiB that 1 stands for."""
    other_locks: tuple[tuple[str, float], ...] = ()
    """The node locks of the vendor's own plugins, which hold only a time, and the seconds after which they expire."""

    def is_served(self, resource: str) -> bool:
        """Whether a plugin of this family may offer it to the kubelet."""
        is_named = resource in (self.count_resource, self.fraction_resource) or resource in self.mode_resources
        return is_named or (resource.startswith(self.model_prefixes) and resource not in self.aliases)

    @property
    def resources(self) -> frozenset[str]:
        """All that have a name of their own."""
        return frozenset(
            {self.count_resource, self.fraction_resource, *self.share_resources, *self.mode_resources} - {""}
        )


@dataclass
class Completion:
    """What admission changes in one container."""

    needs_scheduler: bool = False
    resources: dict[str, int] = field(default_factory=dict)
    env: dict[str, str | None] = field(default_factory=dict)
    """None removes the variable."""
    runtime_class: str = ""
    post_start: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)
    env_under_runtime_class: dict[str, str] = field(default_factory=dict)
    """Set only if another container brings the pod a runtime class."""


@dataclass(frozen=True)
class PodCompletion:
    """What admission changes in a pod, where that depends on more than one container."""

    annotations: Mapping[str, str] = field(default_factory=dict)
    resources: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """Limits to set, by the container's name."""
    warnings: Sequence[str] = ()


_NO_CHANGE = PodCompletion()


class Handoff(NamedTuple):
    """What a pod's Binding carries besides the assignment, and the lock that the node's plugin will release."""

    annotations: Mapping[str, str]
    lock: str = keys.NODE_LOCK
    """Empty if the plugin releases none: the bind then takes none."""


class Served(NamedTuple):
    """One container of a pod that is being bound, and what it is given of one family."""

    container: str
    request: Request | None
    granted: Sequence[tuple[Device, Grant]]


class Figures(NamedTuple):
    """What a container can ask for and get just that, each in rising order. None allows any."""

    counts: Sequence[int] | None = None
    memory_mib: Sequence[int] | None = None
    cores: Sequence[int] | None = None


class Scene(Protocol):
    """What a family may see of one node while a pod is fitted there."""

    @property
    def devices(self) -> Sequence[Device]:
        """All of the family's, with room or without."""

    @property
    def earlier(self) -> Sequence[Device]:
        """Those that the pod's earlier containers have been given."""

    @property
    def spreads(self) -> bool:
        """Whether the pod's node policy is `spread`."""

    def tenants(self, device: Device) -> Sequence["Booking"]: ...


class Family(ABC):
    """Pure: the same arguments give the same answers, so callers may cache them."""

    names: Names
    is_third_party = False
    """Its vendor's plugin serves it. That need not answer the handshake, and advertises what it sees fit."""
    sees_every_pod = True
    """If not, it is asked only about pods that name a resource in its group, so that it costs the others nothing."""
    rereads_requests = False
    """Whether a bound pod's booking depends on its requests too: for `held`, `counted` and a request's `traits`."""

    @abstractmethod
    def complete(self, container: Container) -> Completion:
        """Fill in defaults. A completed container gets no further change. Raises InputError."""

    @abstractmethod
    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        """Read a container's request, whether or not it was completed. Raises InputError."""

    @abstractmethod
    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        """Best first. A share has one offer; a partitioned card has one per placement."""

    def complete_pod(self, pod: Pod) -> PodCompletion:
        """Runs after `complete`, if that said `needs_scheduler` for any container. Raises InputError."""
        return _NO_CHANGE

    def tenant_conflict(self, request: Request, device: Device, tenants: Sequence["Booking"]) -> Refusal | None:
        """Why the request may not join the pods on a device where its amounts fit. Not asked of an idle device.

        A tenant's `loads` has that device alone. The pod's own earlier containers are one more tenant, with no name.
        """
        return None

    def device_sets(
        self, request: Request, candidates: Sequence[Device], scene: Scene
    ) -> Iterable[Sequence[Device]] | Refusal | None:
        """The only sets that the container may take, best first, or why there is none. None leaves it to the fit.

        The candidates have room, are enough in number, and come in the card policy's order. Not asked for partitions.
        """
        return None

    def node_cost(self, request: Request, devices: Sequence[Device], scene: Scene) -> int:
        """0 or more, for all that a pod would get here. The cheapest node wins, and ties go to the node policy."""
        return 0

    def board_of(self, device: Device) -> str:
        """Devices that are parts of one card have the same. The card policy `mutex` needs all of them idle."""
        return device.id

    def topology_of(self, devices: Sequence[Device]) -> Topology | None:
        """Where the register itself says how the devices lie."""
        return None

    def read_devices(self, node: Node) -> Register | None:
        """What the node's plugin has registered, or None if it has registered nothing. Raises InputError."""
        value = node.metadata.annotations.get(self.names.register)
        if value is None:
            return None
        return decode_register(value, family=self.names.family, with_custom_info=True)

    def devices_from_labels(self, labels: Mapping[str, str]) -> Sequence[Device]:
        """What a node with these labels will register once it exists, or nothing if they do not tell."""
        return ()

    def devices_from_capacity(self, node: Node) -> Sequence[Device]:
        """Of a node whose plugin writes no register annotation. Raises InputError."""
        return ()

    def foreign_devices(self, node: Node) -> Sequence[Device]:
        """Of a node with no register, were the vendor's own plugin to serve it. Their mode is FOREIGN_MODE."""
        return ()

    def handoff(self, granted: Sequence[tuple[Device, Grant]]) -> Handoff:
        """For all that a pod is given of this family. Its annotations may hold the time, so it is not cached."""
        return Handoff({})

    def plugin_annotations(self, node_name: str, containers: Sequence[Served]) -> Mapping[str, str]:
        """Like those of `handoff`, for a plugin that is told of each container. They come in start order."""
        return {}

    def written(self, device: Device, grant: Grant) -> tuple[str, Grant]:
        """The type and the figures that stand for the grant in the assignment annotations."""
        return self.names.family, grant

    def held(self, request: Request, grant: Grant) -> Grant:
        """Undoes `written`."""
        return grant

    def counted(self, request: Request, cost: Amount) -> Amount:
        """What quotas count of one grant."""
        return cost

    def cores_in_metrics(self, kind: Kind, cores: int) -> int:
        return cores

    def figures(self, request: Request) -> Figures:
        """For each part of the request, were the others to stay. The tools suggest no others."""
        return Figures()

    def why_unusable(self, kind: Kind) -> str:
        """For a kind that can serve no request at all, as "cause; cure"."""
        return ""

    def why_not_resizable(self, kind: Kind) -> str:
        """Nothing if the driver can change a share of it while its container runs."""
        return f"the limits of an {kind.family} device are fixed when its container starts; create the pod again"

    def advice(self, request: Request, refusal: Refusal) -> str:
        """What the user may not know about why this request waits, or nothing."""
        return ""


Families = Mapping[str, Family]


class _IndexedFamilies(dict[str, Family]):
    def __init__(self, families: Iterable[Family]) -> None:
        super().__init__((family.names.family, family) for family in families)
        self.of_every_pod = {name: family for name, family in self.items() if family.sees_every_pod}
        self.by_group: dict[str, set[str]] = {}
        for name, family in self.items():
            for resource in () if family.sees_every_pod else family.names.resources | family.names.aliases:
                self.by_group.setdefault(resource.partition("/")[0], set()).add(name)


def by_name(*families: Family) -> Families:
    return _IndexedFamilies(families)


def families_concerned(pod: Pod, families: Families) -> Families:
    """Leaves out those that have nothing to say of this pod, in a time that does not grow with their number."""
    if not isinstance(families, _IndexedFamilies) or not families.by_group:
        return families
    named: set[str] = set()
    for container in (*(pod.spec.init_containers or ()), *(pod.spec.containers or ())):
        for resource in (*container.resources.limits, *container.resources.requests):
            if in_group := families.by_group.get(resource.partition("/")[0]):
                named |= in_group
    if not named:
        return families.of_every_pod
    return {name: family for name, family in families.items() if family.sees_every_pod or name in named}


def system_annotations(families: Families) -> frozenset[str]:
    """The pod annotations that only the scheduler and the plugins may write."""
    annotations = {*keys.SYSTEM_POD_ANNOTATIONS, IDENTIFIED_BY, keys.ADOPTED, keys.POD_USE, keys.ACTIVITY}
    for family in families.values():
        names = family.names
        annotations |= {names.allocated, names.to_allocate, *names.other_system_annotations}
    return frozenset(annotations - {""})
