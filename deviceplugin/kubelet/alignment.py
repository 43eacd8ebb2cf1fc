"""Bringing the kubelet's ids in line with the scheduler's devices, and telling when their NUMA nodes differ."""

from collections.abc import Mapping, Sequence

from protocol.devices import Device


def preferred_tokens(
    chosen: Sequence[Device], available: Sequence[str], included: Sequence[str], size: int, owners: Mapping[str, Device]
) -> list[str]:
    """For each chosen device one of its own ids, or else one from its NUMA node. Any others fill the rest."""
    taken = list(dict.fromkeys(included))
    wanted = list(chosen) * (size if len(chosen) == 1 else 1)  # Several ids can stand for parts of one device.
    for device in (owners[token] for token in taken if token in owners):
        if device in wanted:
            wanted.remove(device)
    left = [token for token in dict.fromkeys(available) if token not in taken]
    for same in ("id", "numa"):
        for device in list(wanted):
            fitting = (each for each in left if each in owners and getattr(owners[each], same) == getattr(device, same))
            if token := next(fitting, None):
                taken.append(token)
                left.remove(token)
                wanted.remove(device)
    return [*taken, *left][: max(size, 0)]


def misalignment(chosen: Sequence[Device], tokens: Sequence[str], owners: Mapping[str, Device]) -> str:
    ours = sorted({device.numa for device in chosen})
    kubelet_s = sorted({owners[token].numa for token in tokens if token in owners})
    if not kubelet_s or ours == kubelet_s:
        return ""
    return f"its devices are on NUMA node {_listed(ours)}, and the kubelet has aligned it to {_listed(kubelet_s)}"


def _listed(numbers: Sequence[int]) -> str:
    return " and ".join(map(str, numbers))
