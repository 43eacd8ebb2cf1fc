"""A device family as data, and the `Family` that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from protocol import keys
from protocol.codecs.register import MAX_DEVICES
from protocol.devices import MILLI_PER_CORE, Amount, Device, Grant, Kind, Offer
from protocol.errors import InputError
from protocol.family import Completion, Family, Handoff, Names
from protocol.objects import Container, Node
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.requests import Request, Selector
from protocol.resources import whole_number
from protocol.text import limited_list

MOST_MIB = 999_999
ALL_CORES = 100

MAX_MODELS = 256
MAX_IDS = 8192
_LONGEST_MODES = 256
_ANY = 2**63


@dataclass(frozen=True)
class Memory:
    """The resource for the memory of each device. A container that leaves it out gets all."""

    resource: str
    unit_mib: int = 1


@dataclass(frozen=True)
class Cores:
    """The resource for the percentage of each device's compute."""

    resource: str
    default: int = 0


@dataclass(frozen=True)
class FromRegister:
    """The node's plugin lists its devices in an annotation, as text or as JSON."""

    annotation: str
    handshake: str = ""
    cores: int = 0
    """If set, each device has so many, whatever its plugin says."""
    link_group: str = ""
    """The key in each device's `custominfo` whose value is the same for devices that are linked."""


@dataclass(frozen=True)
class FromCapacity:
    """The node only has a capacity of the count resource: `slots` for each device. All its devices are alike."""

    id_pattern: str
    """With `{node}` and `{index}`."""
    slots: int = 1
    memory_mib: int = 0
    cores: int = 0


@dataclass(frozen=True)
class PodKeys:
    """The pod annotations that carry an assignment."""

    allocated: str
    to_allocate: str = ""
    """The copy that the node's plugin works through. Empty if it reads none."""

    @classmethod
    def of(cls, stem: str) -> "PodKeys":
        return cls(f"hami.io/{stem}-devices-allocated", f"hami.io/{stem}-devices-to-allocate")


@dataclass(frozen=True)
class Selectors:
    """The pod annotations that choose among devices. An empty key is one that the family lacks."""

    models: str = ""
    not_models: str = ""
    ids: str = ""
    not_ids: str = ""
    modes: str = ""

    def read(self, annotations: Mapping[str, str]) -> Selector:
        def value_of(key: str) -> str:
            return annotations.get(key, "") if key else ""

        return Selector(
            models=_listed(self.models, value_of(self.models), MAX_MODELS),
            not_models=_listed(self.not_models, value_of(self.not_models), MAX_MODELS),
            ids=_id_set(self.ids, value_of(self.ids)),
            not_ids=_id_set(self.not_ids, value_of(self.not_ids)),
            modes=_modes(self.modes, value_of(self.modes)),
        )


def _listed(key: str, text: str, most: int) -> tuple[str, ...]:
    return limited_list(text, key=key, most=most, cure="choose nodes by a label instead")


def _modes(key: str, text: str) -> str:
    """Kept as text: as in HAMi, a mode is allowed if its name is anywhere in it."""
    modes = text.strip()
    if len(modes) > _LONGEST_MODES:
        raise InputError(f"{key} has {len(modes)} characters, and the limit is {_LONGEST_MODES}; name each mode once")
    return modes


@lru_cache(maxsize=4)
def _id_set(key: str, text: str) -> frozenset[str]:
    """A pod's containers get the very same set, so that comparing their requests takes no time."""
    return frozenset(_listed(key, text, MAX_IDS))


@dataclass(frozen=True, kw_only=True)
class Description:
    word: str
    """The family's name in assignments. A device belongs to the family if its model has this word, in any case."""
    count: str
    """The resource for the number of devices, and the one that the kubelet sees."""
    devices: FromRegister | FromCapacity
    memory: Memory | None = None
    cores: Cores | None = None
    whole_devices: bool = False
    """Whether a container always takes idle devices, with all their memory and cores."""
    selectors: Selectors = field(default_factory=Selectors)
    pod_keys: PodKeys | None = None
    """By default HAMi's usual ones, for the word in lower case."""
    lock: str | None = keys.NODE_LOCK
    """The node lock that a bind takes and the node's plugin releases. None if it releases none."""
    plugin_answers: tuple[str, ...] = ()
    """Pod annotations that a bind sets to "false" or leaves out, and in which the vendor's own plugin answers."""

    @property
    def names(self) -> Names:
        register = self.devices if isinstance(self.devices, FromRegister) else FromRegister("")
        pod_keys = self.pod_keys or PodKeys.of(self.word.lower())
        memory = self.memory or Memory("")
        cores = self.cores or Cores("")
        return Names(
            family=self.word,
            count_resource=self.count,
            share_resources=frozenset({memory.resource, cores.resource} - {""}),
            memory_resource=memory.resource,
            memory_unit_mib=memory.unit_mib,
            cores_resource=cores.resource,
            register=register.annotation,
            handshake=register.handshake,
            allocated=pod_keys.allocated,
            to_allocate=pod_keys.to_allocate,
            foreign_memory="",
            other_system_annotations=frozenset(self.plugin_answers),
        )


class DescribedFamily(Family):
    """Complete as it is. A vendor whose rules a description cannot say overrides only those methods."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.names = description.names

    def complete(self, container: Container) -> Completion:
        if self.request(container, {}) is not None:
            return Completion(needs_scheduler=True)
        if any(whole_number(container, resource, most=_ANY) for resource in self.names.share_resources):
            # With a count of 0 it is meant to run, and the default scheduler would look for its share on the nodes.
            is_meant = container.quantity(self.description.count) is not None
            return Completion(
                is_meant, warnings=[f"it gets no device, because {self.description.count} is missing or 0"]
            )
        return Completion()

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        description = self.description
        count = whole_number(container, description.count, most=MAX_DEVICES)
        if not count:
            return None
        memory_mib = self._memory_mib(container)
        takes_all_memory = description.memory is not None and not memory_mib
        return Request(
            family=description.word,
            count=count,
            memory_mib=memory_mib,
            memory_percent=100 if takes_all_memory else 0,
            compute_milli=self._cores(container) * MILLI_PER_CORE,
            selector=description.selectors.read(annotations),
        )

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        is_ours = self.description.word.upper() in kind.model.upper()
        if not is_ours:
            return Refusal(Reason.CARD_TYPE, detail=f"its plugin names a model without {self.description.word}")
        if not request.selector.allows_model(kind.model):
            return Refusal(Reason.CARD_TYPE)
        capacity = kind.capacity
        if self.description.whole_devices:
            return (Offer(capacity._replace(slots=1), needs_idle=True),)
        memory_mib = request.memory_mib or capacity.memory_mib * request.memory_percent // 100
        cost = Amount(slots=1, memory_mib=memory_mib, compute_milli=request.compute_milli)
        takes_all_cores = cost.cores == capacity.cores == ALL_CORES
        return (Offer(cost, needs_idle=takes_all_cores),)

    def devices_from_capacity(self, node: Node) -> Sequence[Device]:
        source, word = self.description.devices, self.description.word
        if not isinstance(source, FromCapacity):
            return ()
        slots = whole_quantity(node.status.capacity.get(self.description.count, 0)) or 0
        count = slots // source.slots
        if count > MAX_DEVICES:
            raise InputError(f"it stands for {count} devices, and the limit is {MAX_DEVICES}")
        kind = Kind(word, word, "", Amount(source.slots, source.memory_mib, source.cores * MILLI_PER_CORE))
        name = node.metadata.name
        return [Device(source.id_pattern.format(node=name, index=index), kind, index) for index in range(count)]

    def handoff(self, granted: Sequence[tuple[Device, Grant]]) -> Handoff:
        return Handoff({}, lock=self.description.lock or "")

    def _memory_mib(self, container: Container) -> int:
        memory = self.description.memory
        if memory is None:
            return 0
        try:
            units = whole_number(container, memory.resource, most=MOST_MIB // memory.unit_mib)
        except InputError as error:
            unit = "MiB" if memory.unit_mib == 1 else f"units of {memory.unit_mib} MiB"
            raise InputError(f"{error}, in {unit} and with no suffix") from None
        return (units or 0) * memory.unit_mib

    def _cores(self, container: Container) -> int:
        cores = self.description.cores
        if cores is None:
            return 0
        stated = whole_number(container, cores.resource, most=ALL_CORES)
        return cores.default if stated is None else stated
