"""What the nodes have published in ResourceSlices: the names and attributes of their devices."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, TypeVar

from protocol.devices import Grant, place_of
from protocol.dra.names import Attribute, qualified
from protocol.dra.objects import AttributeValue, ResourceSlice, SliceDevice, TaintRule
from protocol.dra.shelf import Named
from protocol.objects import Taint
from protocol.quantity import Quantity

if TYPE_CHECKING:
    from placement.claims.cel import Selectors

T = TypeVar("T")

_MOST_VERDICTS = 32
_NO_VALUE = AttributeValue()

Spot = tuple[str, str, int]
"""A card's id. For a partition, also its profile and where it starts."""


@dataclass(eq=False, slots=True)
class Listed:
    """A card with all its slots, or one place for a partition."""

    spot: Spot
    names: list[str]
    attributes: tuple[tuple[str, AttributeValue], ...]
    capacity: tuple[tuple[str, Quantity], ...]
    taints: Sequence[Taint]
    is_shared: bool
    """Whether any number of claims may name it."""
    verdicts: dict[str, bool | None] = field(default_factory=dict)

    def attribute(self, name: str) -> AttributeValue | None:
        return next((value for own_name, value in self.attributes if own_name == name), None)


@dataclass(frozen=True)
class _Slice:
    generation: int
    devices: list[Listed]


class Catalog:
    """A sink for the watch of our slices."""

    def __init__(self) -> None:
        self.on_change: Callable[[str], None] = lambda node_name: None
        self.taint_rules = Named[str, TaintRule](lambda rule: rule.metadata.name)
        self.taint_rules.on_change = self._taints_changed
        self._nodes: dict[str, str] = {}  # By the slice's UID.
        self._slices: dict[str, dict[str, _Slice]] = {}  # By node and UID.
        self._pools: dict[str, dict[Spot, Listed]] = {}

    def uids(self) -> Iterable[str]:
        return self._nodes

    def put(self, published: ResourceSlice) -> None:
        uid, pool = published.metadata.uid, published.spec.pool
        self._nodes[uid] = pool.name
        self._slices.setdefault(pool.name, {})[uid] = _Slice(pool.generation, _listed(published.spec.devices or ()))
        self._rebuild(pool.name)

    def drop(self, uid: str) -> None:
        if node_name := self._nodes.pop(uid, None):
            del self._slices[node_name][uid]
            self._rebuild(node_name)

    @property
    def node_names(self) -> Collection[str]:
        return self._pools.keys()

    @property
    def has_consumable_capacity(self) -> bool:
        """By the first device that any node has published. Without one, it is not known to be on."""
        return next((listed.is_shared for pool in self._pools.values() for listed in pool.values()), False)

    def find(self, node_name: str, grant: Grant) -> Listed | None:
        start = place_of(grant.cost.mask)[0] if grant.cost.mask else 0
        return self._pools.get(node_name, {}).get((grant.device_id, grant.profile, start))

    def named(self, node_name: str, device_name: str) -> Listed | None:
        return next((each for each in self._pools.get(node_name, {}).values() if device_name in each.names), None)

    def taints_of(self, node_name: str, listed: Listed) -> Iterator[Taint]:
        """A rule for one of a card's slots is for the card."""
        yield from listed.taints
        for rule in self.taint_rules.items.values():
            if any(rule.covers(node_name, name) for name in listed.names):
                yield rule.spec.taint

    def meets(self, listed: Listed, selectors: Iterable[str]) -> bool | None:
        """None if none is false, and we cannot evaluate one of them."""
        is_sure = True
        for selector in selectors:
            if selector not in listed.verdicts:
                if len(listed.verdicts) >= _MOST_VERDICTS:
                    listed.verdicts.clear()
                values = dict(listed.attributes), dict(listed.capacity)
                listed.verdicts[selector] = self._selectors.holds(selector, *values, listed.is_shared)
            verdict = listed.verdicts[selector]
            if verdict is False:
                return False
            is_sure = is_sure and verdict is True
        return True if is_sure else None

    @cached_property
    def _selectors(self) -> "Selectors":
        from placement.claims.cel import Selectors  # The library is large.

        return Selectors()

    def _rebuild(self, node_name: str) -> None:
        slices = self._slices[node_name].values()
        newest = max((each.generation for each in slices), default=0)
        current = (each for each in slices if each.generation == newest)
        self._pools[node_name] = {listed.spot: listed for each in current for listed in each.devices}
        if not slices:
            del self._slices[node_name], self._pools[node_name]
        self.on_change(node_name)

    def _taints_changed(self, rule_name: str) -> None:
        for node_name in self._pools:
            self.on_change(node_name)


def _listed(devices: Iterable[SliceDevice]) -> list[Listed]:
    by_spot: dict[Spot, Listed] = {}
    for device in devices:
        spot = _spot_of(device.attributes)
        if spot not in by_spot:
            attributes = tuple(_shared((qualified(name), value)) for name, value in device.attributes.items())
            capacity = tuple(_shared((qualified(name), each.value)) for name, each in device.capacity.items())
            is_shared = bool(device.allow_multiple_allocations)
            by_spot[spot] = Listed(spot, [], attributes, capacity, device.taints or (), is_shared)
        by_spot[spot].names.append(device.name)
    return list(by_spot.values())


def _spot_of(attributes: Mapping[str, AttributeValue]) -> Spot:
    card = attributes.get(Attribute.CARD) or attributes.get(Attribute.PARENT, _NO_VALUE)
    profile, start = attributes.get(Attribute.PROFILE, _NO_VALUE), attributes.get(Attribute.START, _NO_VALUE)
    return card.string or "", profile.string or "", start.number or 0


@lru_cache(maxsize=4096)
def _shared(pair: tuple[str, T]) -> tuple[str, T]:
    """Most attributes are the same on thousands of cards."""
    return pair
