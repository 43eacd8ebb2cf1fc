"""Every device family's description. Loads no driver."""

from collections.abc import Mapping
from dataclasses import replace

from protocol.errors import InputError, quoted
from protocol.family import Families, by_name
from vendors.cambricon.family import Cambricon
from vendors.cambricon.modes import COUNT
from vendors.nvidia.family import Nvidia
from vendors.nvidia.settings import NvidiaSettings
from vendors.rdma.family import BY_COUNT, Rdma


def all_families(nvidia: NvidiaSettings | None = None, *, aliases: Mapping[str, str] | None = None) -> Families:
    """`aliases` gives each the count resource that it stands for. Raises InputError."""
    nvidia, aliases = nvidia or NvidiaSettings(), aliases or {}

    def of(resource: str) -> frozenset[str]:
        return frozenset(alias for alias, target in aliases.items() if target == resource)

    families = by_name(
        Nvidia(replace(nvidia, aliases=of(nvidia.count_resource))), Cambricon(of(COUNT)), Rdma(of(BY_COUNT))
    )
    targets = [family.names.count_resource for family in families.values()]
    for alias, target in aliases.items():
        if target not in targets:
            raise InputError(f"alias {quoted(alias)} is for unknown {quoted(target)}; use one of {', '.join(targets)}")
        if any(alias in family.names.resources for family in families.values()):
            raise InputError(f"{quoted(alias)} already has a meaning, so it cannot be an alias")
    return families
