"""What a pod asks for, in no vendor's terms."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from protocol.devices import Grant
from protocol.objects import Role
from protocol.refusals import Refusal


class Selector(NamedTuple):
    """Which devices are acceptable. An empty field rules nothing out."""

    models: tuple[str, ...] = ()
    not_models: tuple[str, ...] = ()
    ids: frozenset[str] = frozenset()
    not_ids: frozenset[str] = frozenset()
    modes: str = ""

    @property
    def size(self) -> int:
        """How many items it lists."""
        return len(self.models) + len(self.not_models) + len(self.ids) + len(self.not_ids)

    def allows_model(self, model: str) -> bool:
        """Items match as substrings, in any case."""
        model = model.upper()
        wanted = not self.models or any(item.upper() in model for item in self.models)
        return wanted and not any(item.upper() in model for item in self.not_models)

    def allows_id(self, device_id: str) -> bool:
        return (not self.ids or device_id in self.ids) and device_id not in self.not_ids


_ANY_DEVICE = Selector()

Earlier = Sequence[tuple["Request", Sequence[Grant]]]
"""What a pod's earlier requests have been given."""


class DeviceRule(Protocol):
    """What a DRA claim asks of one request's devices, besides room. Rules are compared by identity."""

    def refusal(self, node_name: str, grant: Grant) -> Refusal | None:
        """For one device by itself."""

    def pools(self, node_name: str, grants: Sequence[Grant], earlier: Earlier) -> Iterable[Collection[Grant]]:
        """The request's devices all come from one of these, the best first."""

    def accepts(self, node_name: str, grants: Sequence[Grant]) -> bool:
        """For a whole set from one pool."""

    def unmet(self) -> Refusal | None:
        """What to say if no set will do. None if the rule ties no two devices together."""


class Request(Struct, frozen=True, cache_hash=True):
    """One container's request to one family. The amounts are per device."""

    family: str
    count: int
    memory_mib: int = 0
    memory_percent: int = 0
    """Applies when `memory_mib` is 0."""
    compute_milli: int = 0
    selector: Selector = _ANY_DEVICE
    same_numa: bool = False
    parts: int = 0
    """If set, it asks for so many of the device's `parts`, in place of the amounts above."""
    profiles: tuple[str, ...] = ()
    """If set, it asks for a partition of each, largest first, in place of the amounts."""
    follows: bool = False
    """Its devices go near the container's others."""
    in_proportion: bool = False
    """It takes as large a part of the node's devices as the container's others do, rounded up. `count` is then 1."""
    resources: frozenset[str] = frozenset()
    """Those of the container's for which a kubelet may call a plugin, where that depends on the device."""
    rule: DeviceRule | None = None
    """Set exactly if the request is a DRA claim's, and not a container's."""
    traits: frozenset[str] = frozenset()
    """What only its family understands, such as a class of service. The pod's booking keeps them."""
    ignores_cores: bool = False
    """It goes before the pods that have reserved a device's cores, so it may join although none is left."""


Counts = tuple[tuple[str, int], ...]
"""How many of each resource the kubelet must find in the node's `allocatable`."""


class Claim(NamedTuple):
    container: str
    role: Role
    request: Request
    associated: Counts = ()
    """What the container takes of other plugins."""


class Host(NamedTuple):
    """Of a node's own CPU and memory."""

    cpu_milli: int = 0
    memory_mib: int = 0


NO_HOST = Host()


class Demand(NamedTuple):
    """All that a pod needs of a node. Claims are in the containers' start order, and those that follow come last."""

    claims: tuple[Claim, ...] = ()
    counts: Counts = ()
    host: Host = NO_HOST

    @property
    def empty(self) -> bool:
        return not self.claims and not self.counts


Assignment = tuple[tuple[Grant, ...], ...]
"""The grants for each claim of a demand, in the same order."""


class PodShape(NamedTuple):
    """A pod's largest request for cards, if it has one, and what it takes of its host."""

    request: Request | None
    host: Host

    @classmethod
    def of(cls, demand: Demand) -> "PodShape":
        requests = (claim.request for claim in demand.claims if not claim.request.follows)
        return cls(max(requests, key=_size, default=None), demand.host)


def _size(request: Request) -> tuple[int, int, int]:
    return request.count, request.memory_percent, request.memory_mib
