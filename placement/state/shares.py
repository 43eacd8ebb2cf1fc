"""The memory and cores of a node's cards in all, in the units in which pods ask for them."""

from collections import Counter

from placement.state.node import Inventory
from protocol.family import Families


def share_totals(inventory: Inventory, families: Families) -> dict[str, int]:
    """Failed cards count too: a kubelet that restarts fails the pods that no longer fit its allocatable."""
    memory_mib: Counter[str] = Counter()
    cores: Counter[str] = Counter()
    for device in inventory.devices:
        if not device.kind.is_foreign:
            memory_mib[device.kind.family] += device.kind.capacity.memory_mib + device.withheld_mib
            cores[device.kind.family] += device.kind.capacity.cores
    totals = {}
    for names in (family.names for name, family in families.items() if name in memory_mib):
        if families[names.family].is_third_party:
            continue
        memory = memory_mib[names.family] // names.memory_unit_mib
        for resource, total in ((names.memory_resource, memory), (names.cores_resource, cores[names.family])):
            if resource and total and not names.is_served(resource):  # Else it is for the node's plugin to say.
                totals[resource] = total
    return totals
