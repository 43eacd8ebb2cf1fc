"""Bringing the kubelet's ids in line with the scheduler's devices, and telling when their NUMA nodes differ."""

from collections.abc import Mapping, Sequence

from protocol.devices import Device


def preferred_tokens(
    chosen: Sequence[Device], available: Sequence[str], included: Sequence[str], size: int, owners: Mapping[str, Device]
) -> list[str]:
    """For each chosen device one of its own ids, or else one from its NUMA node. Any others fill the rest."""
    taken = list(dict.fromkeys(included))
    wanted = list(chosen)
    if len(chosen) == 1:
        wanted *= size  # Several ids can stand for parts of one device.
    for token in taken:
        if token in owners and owners[token] in wanted:
            wanted.remove(owners[token])

    left = [token for token in dict.fromkeys(available) if token not in taken]
    for matches in (_is_same_device, _is_on_same_numa_node):
        for device in list(wanted):
            fitting = (token for token in left if token in owners and matches(owners[token], device))
            if first := next(fitting, None):
                taken.append(first)
                left.remove(first)
                wanted.remove(device)
    return [*taken, *left][: max(size, 0)]


def _is_same_device(one: Device, other: Device) -> bool:
    return one.id == other.id


def _is_on_same_numa_node(one: Device, other: Device) -> bool:
    return one.numa == other.numa


def misalignment(chosen: Sequence[Device], tokens: Sequence[str], owners: Mapping[str, Device]) -> str:
    ours = sorted({device.numa for device in chosen})
    theirs = sorted({owners[token].numa for token in tokens if token in owners})
    if not theirs or ours == theirs:
        return ""
    return f"its devices are on NUMA node {_listed(ours)}, and the kubelet has aligned it to {_listed(theirs)}"


def _listed(numbers: Sequence[int]) -> str:
    return " and ".join(map(str, numbers))
