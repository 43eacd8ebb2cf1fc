"""The members that are to start together, as the fit takes them."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

from msgspec import json

from placement.fit.fitter import Fitter
from placement.gangs.neighbours import shared_level
from placement.gangs.standing import Standing
from placement.state.gangs import Started
from placement.victims.job import Member
from protocol.objects import Pod


def rules_key(pod: Pod) -> bytes:
    """Equal for pods that the same nodes allow, as far as we can tell."""
    return json.encode((pod.spec.node_selector, pod.spec.affinity, pod.spec.tolerations))


class Crew:
    def __init__(self, members: Sequence[Member], standing: Standing, levels: Sequence[str]) -> None:
        """`members` are by rank. One whose `nodes` are None may take any that our own checks allow."""
        self.members = members
        self.with_devices = [member for member in members if not member.fitter.demand.empty]
        self.without_devices = [member for member in members if member.fitter.demand.empty]
        self.wishes = standing.wishes
        if not self.wishes.within:
            self.wishes = self.wishes._replace(within=shared_level([each.pod for each in self.with_devices]))
        self.levels = levels
        self.standing = standing
        self.started: Mapping[str, Started] = standing.started

    def on_any_nodes(self) -> "Crew":
        """Whatever kube-scheduler has offered."""
        return self.of([Member(member.pod, member.fitter) for member in self.members])

    def of(self, members: Sequence[Member]) -> "Crew":
        """The same pods, on other terms."""
        return Crew(members, self.standing, self.levels)

    @cached_property
    def least_usage(self) -> Mapping[str, int]:
        total: Counter[str] = Counter()
        for member in self.with_devices:
            total.update(member.fitter.least_usage)
        return total

    @cached_property
    def counts_by_fitter(self) -> Mapping[Fitter, int]:
        return Counter(member.fitter for member in self.with_devices)


def likeness_of(pod: Pod, fitter: Fitter) -> Hashable:
    return fitter, rules_key(pod)


def alike_groups(members: Sequence[Member]) -> list[list[Member]]:
    """Members that need the same, the hardest to place first."""
    groups: dict[Hashable, list[Member]] = {}
    for member in members:
        groups.setdefault(likeness_of(member.pod, member.fitter), []).append(member)
    return sorted(groups.values(), key=lambda group: _hardness(group[0]), reverse=True)


def _hardness(member: Member) -> tuple[float, ...]:
    requests = [claim.request for claim in member.fitter.demand.claims]
    spec = member.pod.spec
    is_picky = any(request.selector.size for request in requests) or bool(spec.node_selector)
    sizes = ((each.count, each.memory_percent, each.memory_mib, each.compute_milli) for each in requests)
    return is_picky, *max(sizes, default=(0, 0, 0, 0)), *member.fitter.demand.host
