"""Every device family's description. Loads no driver."""

from collections.abc import Mapping
from dataclasses import replace

from protocol.errors import InputError, quoted
from protocol.family import Families, by_name
from vendors.cambricon.family import Cambricon
from vendors.cambricon.modes import COUNT, SmluNames
from vendors.nvidia.family import Nvidia
from vendors.nvidia.settings import NvidiaSettings
from vendors.rdma.family import BY_COUNT, Rdma


def all_families(
    nvidia: NvidiaSettings | None = None, *, aliases: Mapping[str, str] | None = None, smlu: SmluNames | None = None
) -> Families:
    """`aliases` gives each the count resource that it stands for. Raises InputError."""
    nvidia, aliases = nvidia or NvidiaSettings(), aliases or {}

    def of(resource: str) -> frozenset[str]:
        return frozenset(alias for alias, target in aliases.items() if target == resource)

    families = by_name(
        Nvidia(replace(nvidia, aliases=of(nvidia.count_resource))), Cambricon(of(COUNT), smlu), Rdma(of(BY_COUNT))
    )
    if smlu and smlu != SmluNames():
        taken = {name for family in all_families(nvidia).values() for name in family.names.resources}
        for name, usual in zip(smlu, SmluNames(), strict=True):
            if smlu.memory == smlu.cores or (name != usual and name in taken):
                raise InputError(f"{quoted(name)} already has a meaning, so it cannot stand for {usual}")
    targets = [family.names.count_resource for family in families.values()]
    for alias, target in aliases.items():
        if target not in targets:
            raise InputError(f"alias {quoted(alias)} is for unknown {quoted(target)}; use one of {', '.join(targets)}")
        if any(alias in family.names.resources for family in families.values()):
            raise InputError(f"{quoted(alias)} already has a meaning, so it cannot be an alias")
    return families
