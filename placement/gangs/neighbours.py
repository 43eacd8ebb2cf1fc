"""Required anti-affinity among the members of one gang. kube-scheduler judges it against all other pods."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec import ValidationError, convert

from placement.gangs.domains import Domains
from placement.ledger.draft import Place
from placement.victims.job import Member
from protocol.objects import Pod, PodAffinity
from protocol.selectors import LabelSelector


class Neighbours:
    def __init__(self, domains: Domains, members: Sequence[Member]) -> None:
        self._domains = domains
        self._terms = {member.pod.metadata.uid: terms for member in members if (terms := list(_terms(member.pod)))}
        self._levels = {level for terms in self._terms.values() for level, _ in terms}
        self._placed: dict[tuple[str, str | None], list[Pod]] = {}

    def reset(self, places: Mapping[str, Place]) -> None:
        self._placed = {}
        for place in places.values() if self._levels else ():
            if place.pod:
                self.add(place.pod, place.booking.node)

    def add(self, pod: Pod, name: str) -> None:
        for level in self._levels:
            self._placed.setdefault((level, self._domains.of(name, level)), []).append(pod)

    def allow(self, pod: Pod, name: str) -> bool:
        for level in self._levels:
            value = self._domains.of(name, level)
            others = self._placed.get((level, value), ()) if value is not None else ()
            if any(self._shuns(pod, other, level) or self._shuns(other, pod, level) for other in others):
                return False
        return True

    def _shuns(self, pod: Pod, other: Pod, level: str) -> bool:
        terms = self._terms.get(pod.metadata.uid, ())
        return any(own == level and selector.matches(other.metadata.labels) for own, selector in terms)


def needs_another_pod(pod: Pod) -> bool:
    """kube-scheduler may offer it no node until another member has one."""
    affinity = pod.spec.affinity and pod.spec.affinity.pod_affinity
    return bool(affinity and affinity.required)


def shared_level(pod: Pod) -> str:
    """The level at which its required affinity keeps it with pods like itself, if there is one."""
    terms = _required(pod.spec.affinity.pod_affinity if pod.spec.affinity else None)
    return next((level for level, selector in terms if selector.matches(pod.metadata.labels)), "")


def _terms(pod: Pod) -> Iterator[tuple[str, LabelSelector]]:
    return _required(pod.spec.affinity.pod_anti_affinity if pod.spec.affinity else None)


def _required(affinity: PodAffinity | None) -> Iterator[tuple[str, LabelSelector]]:
    for term in affinity.required or () if affinity else ():
        if term.label_selector is not None and not term.mismatch_label_keys:
            with suppress(ValidationError):
                yield term.topology_key, convert(term.label_selector, LabelSelector)
