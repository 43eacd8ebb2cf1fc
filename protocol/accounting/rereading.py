"""A bound pod's holdings, for a family whose assignment annotation does not say all that a booking needs."""

from collections.abc import Sequence
from typing import NamedTuple

from protocol.accounting.holders import Holder
from protocol.accounting.usage import counted_grants
from protocol.errors import InputError
from protocol.family import Family
from protocol.objects import Container, Pod
from protocol.requests import Request


class Reread(NamedTuple):
    holders: list[Holder]
    """As they were planned."""
    counted: list[Holder]
    """As quotas count them."""
    traits: frozenset[str]


def reread(pod: Pod, family: Family, holders: Sequence[Holder]) -> Reread:
    containers = {container.name: container for container, _ in pod.containers()}
    planned, counted, traits = [], [], set[str]()
    for holder in holders:
        request = _request_of(containers.get(holder.container), pod, family)
        if request is None:  # The annotation is all that there is to go by.
            planned.append(holder)
            counted.append(holder)
            continue
        grants = tuple(family.held(request, grant) for grant in holder.grants)
        planned.append(holder._replace(grants=grants))
        counted.append(holder._replace(grants=counted_grants(family, request, grants)))
        traits |= request.traits
    return Reread(planned, counted, frozenset(traits))


def _request_of(container: Container | None, pod: Pod, family: Family) -> Request | None:
    """A user can change a running pod's annotations to anything."""
    if container is None:
        return None
    for annotations in (pod.metadata.annotations, {}):
        try:
            return family.request(container, annotations)
        except InputError:
            continue
    return None
