"""How close a gang's members want to be. A *level* is a node label, and a *domain* the nodes that share its value."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from protocol.errors import InputError, quoted
from protocol.gangs.membership import read_size
from protocol.objects import Pod
from protocol.text import comma_list

HOST = "kubernetes.io/hostname"

_WITHIN = (
    "slicewise.io/gang-within",
    "kueue.x-k8s.io/podset-required-topology",
    "kai.scheduler/topology-required-placement",
)
_NEAR = (
    "slicewise.io/gang-near",
    "kueue.x-k8s.io/podset-preferred-topology",
    "kai.scheduler/topology-preferred-placement",
)
_SEGMENT = ("slicewise.io/gang-segment", "kueue.x-k8s.io/podset-slice-size", "kai.scheduler/segment-size")
_SEGMENT_WITHIN = (
    "slicewise.io/gang-segment-within",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kai.scheduler/segment-topology-required-placement",
)
_SEGMENT_NEAR = "kai.scheduler/segment-topology-preferred-placement"
_PINNED_BY_KUEUE = ("kueue.x-k8s.io/tas", "kueue.x-k8s.io/workload")
_LABEL = re.compile(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


class Wishes(NamedTuple):
    within: str = ""
    near: str = ""
    segment: int = 0
    segment_within: str = ""

    @property
    def required_levels(self) -> list[str]:
        return [level for level in (self.within, self.segment_within) if level]


def read_wishes(pod: Pod, levels: Sequence[str] = ()) -> Wishes:
    """One of the operator's `levels` may be named by its last part. Raises InputError."""
    said = {key: value.strip() for key, value in pod.metadata.annotations.items() if value.strip()}
    if any(key in said or key in pod.metadata.labels for key in _PINNED_BY_KUEUE):
        said = {key: value for key, value in said.items() if not key.startswith("kueue.")}  # Its selectors say it all.
    within, near, segment_within = (_level(said, keys, levels) for keys in (_WITHIN, _NEAR, _SEGMENT_WITHIN))
    segment = next((read_size(key, said[key]) for key in _SEGMENT if key in said), 0)
    if not segment or (_SEGMENT_NEAR in said and not segment_within):
        return Wishes(within, near)
    if segment_within:
        return Wishes(within, near, segment, segment_within)
    return Wishes("", near, segment, within or near or HOST)


def read_levels(text: str) -> tuple[str, ...]:
    """The operator's. The node is always the last level, so it is left out. Raises InputError."""
    levels = dict.fromkeys(comma_list(text))
    for level in levels:
        if not _LABEL.fullmatch(level):
            raise InputError(f"{quoted(level)} is not the key of a node label, such as topology.kubernetes.io/zone")
    return tuple(level for level in levels if level != HOST)


def _level(said: Mapping[str, str], keys: Sequence[str], levels: Sequence[str]) -> str:
    key = next((key for key in keys if key in said), "")
    if not key:
        return ""
    value = said[key]
    if not _LABEL.fullmatch(value):
        raise InputError(f"{key} is {quoted(value)}; write the key of a node label, such as {HOST}")
    short_names = {level.rpartition("/")[2]: level for level in (HOST, *levels)}
    return value if value in levels else short_names.get(value, value)
