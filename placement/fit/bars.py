"""Cards that one pod must keep off, although they may have room."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from protocol.devices import Device, Kind
from protocol.refusals import Refusal


@dataclass(frozen=True, eq=False)
class Bars:
    """Compared by identity, so that caches can be keyed by them."""

    kinds: Mapping[Kind, Refusal] = field(default_factory=dict)
    cards: Mapping[str, Mapping[str, Refusal]] = field(default_factory=dict)
    """By node and id."""
    whole_nodes: Collection[str] = ()
    """Those that have no card beside these."""

    def against(self, node_name: str, device: Device) -> Refusal | None:
        of_its_kind = self.kinds.get(device.kind) if self.kinds else None
        return of_its_kind or self.cards.get(node_name, {}).get(device.id)
