"""Adding up a pod's grants. A *load* is all that it takes of one device."""

from collections.abc import Iterable, Mapping, Sequence

from protocol.devices import NOTHING, Amount, Grant
from protocol.objects import Role


def with_grants(loads: Mapping[str, Amount], grants: Iterable[Grant]) -> dict[str, Amount]:
    total = dict(loads)
    for grant in grants:
        total[grant.device_id] = total.get(grant.device_id, NOTHING).plus(grant.cost)
    return total


def peak_loads(containers: Iterable[tuple[Role, Sequence[Grant]]]) -> dict[str, Amount]:
    """The most that a pod ever uses of each device, given its containers in start order.

    An init container's peak never lapses: it runs again whenever the pod's sandbox is rebuilt. Partitions all exist
    at once, so each counts, once.
    """
    containers = list(containers)
    if len(containers) == 1:
        _, grants = containers[0]
        if len(grants) == 1:  # The usual pod.
            return {grants[0].device_id: grants[0].cost}

    running: dict[str, Amount] = {}
    peak: dict[str, Amount] = {}
    partitions: set[Grant] = set()
    for role, grants in containers:
        at_its_start = dict(running)
        for grant in grants:
            if grant.cost.mask:
                partitions.add(grant)
            else:
                at_its_start[grant.device_id] = at_its_start.get(grant.device_id, NOTHING).plus(grant.cost)
        for device_id, load in at_its_start.items():
            peak[device_id] = peak.get(device_id, NOTHING).peak(load)
        if role is not Role.INIT:
            running = at_its_start
    return with_grants(peak, partitions) if partitions else peak
