"""A pod as the tools read it: with its owners, its gates, and kube-scheduler's last word."""

import msgspec
from msgspec import field

from placement.search.constraints import PodConstraints
from protocol.objects import Metadata, Pod, PodSpec, PodStatus, Record


class Owner(Record):
    kind: str = ""
    name: str = ""


class OwnedMetadata(Metadata):
    owner_references: list[Owner] | None = None


class _Gate(Record):
    name: str = ""


class _Spec(PodSpec):
    scheduling_gates: list[_Gate] | None = None


class _Condition(Record):
    type: str = ""
    status: str = ""
    message: str = ""


class _Status(PodStatus):
    message: str = ""
    conditions: list[_Condition] = field(default_factory=list)


class WholePod(Pod):
    metadata: OwnedMetadata = field(default_factory=OwnedMetadata)
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def constraints_of(pod: Pod) -> PodConstraints:
    return msgspec.convert(pod, PodConstraints, from_attributes=True)


def owners_of(pod: Pod) -> list[Owner]:
    return pod.metadata.owner_references or [] if isinstance(pod, WholePod) else []


def is_ready(pod: Pod) -> bool:
    conditions = pod.status.conditions if isinstance(pod, WholePod) else []
    return any((condition.type, condition.status) == ("Ready", "True") for condition in conditions)
