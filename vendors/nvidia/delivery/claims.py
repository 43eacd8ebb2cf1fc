"""A DRA claim reaches its containers by CDI alone, whichever strategy the node has for the others."""

from collections.abc import Sequence
from dataclasses import replace

from vendors.common.cdi import Edits
from vendors.common.driver import Handover
from vendors.common.runtime import Runtime
from vendors.nvidia.delivery.choice import Delivery, choose_delivery
from vendors.nvidia.delivery.listing import Listing
from vendors.nvidia.hardware.cards import Card


def delivery_for_claims(listing: Listing, runtime: Runtime, cards: Sequence[Card]) -> Delivery:
    return choose_delivery(replace(listing, strategies=("cdi-cri",)), runtime, cards, or_else="")


def with_limits(edits: Edits, limits: Handover) -> Edits:
    """The limiter's variables and mounts, which a device plugin would have left to the kubelet."""
    variables = [f"{name}={value}" for name, value in limits.env.items()]
    mounts = [
        {
            "hostPath": mount.host_path,
            "containerPath": mount.container_path,
            "options": ["ro" if mount.read_only else "rw", "nosuid", "nodev", "bind"],
        }
        for mount in limits.mounts
    ]
    return {**edits, "env": [*_listed(edits, "env"), *variables], "mounts": [*_listed(edits, "mounts"), *mounts]}


def _listed(edits: Edits, member: str) -> list[object]:
    value = edits.get(member)
    return value if isinstance(value, list) else []
