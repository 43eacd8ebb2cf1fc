"""A pod as the tools read it: with its conditions, and kube-scheduler's last word."""

import msgspec
from msgspec import field

from placement.search.constraints import PodConstraints
from protocol.objects import OwnerReference, Pod, PodCondition, PodStatus


class _Condition(PodCondition):
    type: str = ""
    status: str = ""
    message: str = ""


class _Status(PodStatus):
    message: str = ""
    conditions: list[_Condition] = field(default_factory=list)


class WholePod(Pod):
    status: _Status = field(default_factory=_Status)


def constraints_of(pod: Pod) -> PodConstraints:
    return msgspec.convert(pod, PodConstraints, from_attributes=True)


def owners_of(pod: Pod) -> list[OwnerReference]:
    return pod.metadata.owner_references or []


def is_ready(pod: Pod) -> bool:
    conditions = pod.status.conditions if isinstance(pod, WholePod) else []
    return any((condition.type, condition.status) == ("Ready", "True") for condition in conditions)
