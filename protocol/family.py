"""The vendor hook: all that the webhook, the scheduler and the node agent know of a device family."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from protocol.devices import Device, Kind, Offer
from protocol.objects import Container
from protocol.refusals import Refusal
from protocol.requests import Request


class Names(NamedTuple):
    """A family's resources and annotation keys."""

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
    """A second resource that the kubelet may see. Any number of it comes from one device."""
    profile_prefixes: tuple[str, ...] = ()
    """Of resources that name a partition's profile. Like the share resources, no node advertises them."""
    partitions: str = ""
    existing_partitions: str = ""


@dataclass
class Completion:
    """What admission changes in one container."""

    needs_scheduler: bool = False
    resources: dict[str, int] = field(default_factory=dict)
    env: dict[str, str | None] = field(default_factory=dict)
    """None removes the variable."""
    runtime_class: str = ""
    warnings: list[str] = field(default_factory=list)


class Family(Protocol):
    """Pure: the same arguments give the same answers, so callers may cache them."""

    @property
    def names(self) -> Names: ...

    def complete(self, container: Container) -> Completion:
        """Fill in defaults. A completed container gets no further change. Raises InputError."""

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        """Read a container's request, whether or not it was completed. Raises InputError."""

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        """Best first. A share has one offer; a partitioned card has one per placement."""

    def devices_from_labels(self, labels: Mapping[str, str]) -> Sequence[Device]:
        """What a node with these labels will register once it exists, or nothing if they do not tell."""

    def advice(self, request: Request, refusal: Refusal) -> str:
        """What the user may not know about why this request waits, or nothing."""


Families = Mapping[str, Family]


def by_name(*families: Family) -> Families:
    return {family.names.family: family for family in families}
