"""Required affinity and anti-affinity among one gang's members. kube-scheduler judges them against all other pods."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import ValidationError, convert, json

from placement.gangs.domains import Domains
from placement.ledger.draft import Place
from placement.victims.job import Member
from protocol.objects import Pod, PodAffinity
from protocol.selectors import LabelSelector


class _Term(NamedTuple):
    level: str
    selector: LabelSelector

    def matches(self, pod: Pod) -> bool:
        return self.selector.matches(pod.metadata.labels)


class Neighbours:
    def __init__(self, domains: Domains, members: Sequence[Member]) -> None:
        pods = [member.pod for member in members]
        self._domains = domains
        self._shunned = {pod.metadata.uid: terms for pod in pods if (terms := list(_anti_affinity(pod)))}
        self._followed = _followed_among(pods)
        self._levels = {term.level for terms in self._shunned.values() for term in terms}
        self._levels |= {term.level for term in self._followed.values()}
        self._placed: dict[tuple[str, str | None], list[Pod]] = {}
        self._alone: dict[tuple[str, str | None], _Term] = {}
        """The domains where a follower has been placed, and no pod that it follows yet."""

    def follows(self, pod: Pod) -> bool:
        return pod.metadata.uid in self._followed

    def reset(self, places: Mapping[str, Place]) -> None:
        self._placed, self._alone = {}, {}
        for place in places.values() if self._levels else ():
            if place.pod:
                self.add(place.pod, place.booking.node)

    def add(self, pod: Pod, name: str) -> None:
        for level in self._levels:
            domain = level, self._domains.of(name, level)
            self._placed.setdefault(domain, []).append(pod)
            if domain in self._alone and self._alone[domain].matches(pod):
                del self._alone[domain]
        if (term := self._followed.get(pod.metadata.uid)) and not self._has_a_match(term, name):
            self._alone[term.level, self._domains.of(name, term.level)] = term

    def allow(self, pod: Pod, name: str) -> bool:
        for level in self._levels:
            value = self._domains.of(name, level)
            others = self._placed.get((level, value), ()) if value is not None else ()
            if any(self._shuns(pod, other, level) or self._shuns(other, pod, level) for other in others):
                return False
        if term := self._followed.get(pod.metadata.uid):
            is_led_elsewhere = any(term.matches(other) for others in self._placed.values() for other in others)
            return self._has_a_match(term, name) or not is_led_elsewhere
        awaiting_it = [domain for domain, term in self._alone.items() if term.matches(pod)]
        return not awaiting_it or any(self._domains.of(name, level) == value for level, value in awaiting_it)

    def _has_a_match(self, term: _Term, name: str) -> bool:
        value = self._domains.of(name, term.level)
        return value is not None and any(map(term.matches, self._placed.get((term.level, value), ())))

    def _shuns(self, pod: Pod, other: Pod, level: str) -> bool:
        return any(term.level == level and term.matches(other) for term in self._shunned.get(pod.metadata.uid, ()))


def followers_among(pods: Sequence[Pod]) -> set[str]:
    """The UIDs of those that need another of the pods beside them. kube-scheduler retries them once that is bound."""
    return set(_followed_among(pods))


def shared_level(pods: Sequence[Pod]) -> str:
    """The level at which a required affinity that they all have keeps them together, if there is one."""
    for term in _affinity(pods[0]) if pods else ():
        if all(term.matches(pod) and term in _affinity(pod) for pod in pods):
            return term.level
    return ""


def _followed_among(pods: Sequence[Pod]) -> dict[str, _Term]:
    followed = {}
    is_met: dict[bytes, bool] = {}
    for pod in pods:
        for term in _affinity(pod):
            key = json.encode(term.selector)
            if key not in is_met:
                is_met[key] = any(map(term.matches, pods))
            if is_met[key] and not term.matches(pod):
                followed[pod.metadata.uid] = term
    return followed


def _affinity(pod: Pod) -> Iterator[_Term]:
    return _required(pod.spec.affinity.pod_affinity if pod.spec.affinity else None)


def _anti_affinity(pod: Pod) -> Iterator[_Term]:
    return _required(pod.spec.affinity.pod_anti_affinity if pod.spec.affinity else None)


def _required(affinity: PodAffinity | None) -> Iterator[_Term]:
    for term in affinity.required or () if affinity else ():
        if term.label_selector is not None and not term.mismatch_label_keys:
            with suppress(ValidationError):
                yield _Term(term.topology_key, convert(term.label_selector, LabelSelector))
