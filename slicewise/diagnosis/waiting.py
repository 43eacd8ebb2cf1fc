"""Why a pod waits, by the scheduler's own fit, and the smallest change that would make it fit."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

from msgspec import structs

from placement.fit.fitter import Fitter
from placement.search.constraints import Obstacle, Particulars, obstacles
from placement.search.explain import refusal_messages
from protocol import keys
from protocol.devices import MILLI_PER_CORE
from protocol.objects import Pod
from protocol.policy import Affinity
from protocol.requests import Host, Request, Selector
from protocol.resources import host_of
from slicewise.cluster.view import Cluster
from slicewise.terminal import counted

_Edit = Callable[[Request], Request]


class Explanation(NamedTuple):
    fits_on: str
    causes: list[str]
    change: str


def explain_waiting(cluster: Cluster, pod: Pod, more: Particulars) -> Explanation:
    """Raises InputError."""
    fitter, ledger = cluster.settings.fitter_for(pod), cluster.ledger
    pods = Counter(each.spec.node_name for each in cluster.pods.values())
    blocked: dict[str, list[Obstacle]] = {}
    for name, node in cluster.nodes.items():
        free = Host(*(a - b for a, b in zip(host_of(node.status.allocatable), ledger.used_host(name), strict=True)))
        blocked[name] = list(obstacles(pod, more, node, host=fitter.demand.host, free=free, pods=pods[name]))
    open_nodes = [name for name, found in blocked.items() if not found]
    if fits_on := (next(iter(open_nodes), "") if fitter.demand.empty else _first_fit(cluster, fitter, open_nodes)):
        return Explanation(fits_on, [], "")

    counts = Counter(refusal_messages(ledger, fitter, open_nodes).values())
    by_cause: dict[str, list[tuple[int, str, Obstacle]]] = {}
    for name, found in blocked.items():
        if found:
            by_cause.setdefault(found[0].cause, []).append((found[0].nearness, name, found[0]))
    for cause, nodes in by_cause.items():
        _, name, best = max(nodes)
        counts[f"{cause}{f': {best.figures}' * bool(best.figures)} ({name})"] = len(nodes)
    causes = [f"{counted(count, 'node')}: {message}" for message, count in counts.most_common()]
    return Explanation("", causes, _smallest_change(cluster, fitter, blocked, open_nodes))


def _first_fit(cluster: Cluster, fitter: Fitter, names: Collection[str]) -> str:
    return next((name for name, _ in cluster.ledger.fits(fitter, set(names))), "")


def _smallest_change(
    cluster: Cluster, fitter: Fitter, blocked: dict[str, list[Obstacle]], open_nodes: list[str]
) -> str:
    """What takes least of the request away: a part of one figure, then a constraint, then several things."""
    changes = sorted(_smaller_requests(cluster, fitter, open_nodes))
    if changes and changes[0][0] < 0.5:
        return changes[0][1]
    single = {name: found[0] for name, found in blocked.items() if len(found) == 1 and found[0].cure}
    fitting = iter(single) if fitter.demand.empty else (name for name, _ in cluster.ledger.fits(fitter, set(single)))
    if name := max(fitting, key=lambda each: single[each].nearness, default=""):
        return f"{single[name].cure} fits now on {name}"
    for words, relaxed in _relaxed(fitter):
        if name := _first_fit(cluster, relaxed, open_nodes):
            return f"{words} fits now on {name}"
    return changes[0][1] if changes else ""


def _edited(fitter: Fitter, edit: _Edit) -> Fitter:
    claims = tuple(
        each if each.request.follows else each._replace(request=edit(each.request)) for each in fitter.demand.claims
    )
    return Fitter(fitter.demand._replace(claims=claims), fitter.policy, fitter.families, fitter.account)


def _with_profile(profile: str, request: Request) -> Request:
    return structs.replace(request, profiles=(profile,) * len(request.profiles))


def _relaxed(fitter: Fitter) -> Iterator[tuple[str, Fitter]]:
    if fitter.policy.affinity is Affinity.REQUIRED:
        policy = fitter.policy._replace(affinity=Affinity.PREFERRED)
        yield f"{keys.DEVICE_AFFINITY}: preferred", Fitter(fitter.demand, policy, fitter.families, fitter.account)
    yield "leaving out numa-bind", _edited(fitter, lambda each: structs.replace(each, same_numa=False))
    yield "allowing any model, id and mode", _edited(fitter, lambda each: structs.replace(each, selector=Selector()))


def _smaller_requests(cluster: Cluster, fitter: Fitter, names: list[str]) -> Iterator[tuple[float, str]]:
    """Each with the part of the request that it gives up. A figure is a ceiling for all of the pod's containers."""
    if (largest := fitter.shape.request) is None or largest.parts:
        return
    family = fitter.families[largest.family].names
    requests = [each.request for each in fitter.demand.claims if not each.request.follows]
    card_mib = max((kind.capacity.memory_mib for kind in cluster.kinds if kind.family == largest.family), default=0)
    mib = max(each.memory_mib or card_mib * each.memory_percent // 100 for each in requests)
    cores = max(each.compute_milli for each in requests) // MILLI_PER_CORE

    def attempt(count: int, most_mib: int | None, most_cores: int) -> str:
        def edit(each: Request) -> Request:
            each = structs.replace(each, count=min(each.count, count), profiles=each.profiles[-count:])
            each = structs.replace(each, compute_milli=min(each.compute_milli, most_cores * MILLI_PER_CORE))
            if most_mib is None or each.profiles:
                return each
            return structs.replace(each, memory_mib=min(each.memory_mib or most_mib, most_mib), memory_percent=0)

        return _first_fit(cluster, _edited(fitter, edit), names)

    def highest(least: int, most: int, fits: Callable[[int], str]) -> tuple[int, str] | None:
        best = None
        while least <= most:
            middle = (least + most) // 2
            least, most, best = (
                (middle + 1, most, (middle, name)) if (name := fits(middle)) else (least, middle - 1, best)
            )
        return best

    count, unit = largest.count, family.memory_unit_mib
    count_name, mib_name, cores_name = (
        each.rpartition("/")[2] for each in (family.count_resource, family.memory_resource, family.cores_resource)
    )
    if largest.profiles:
        sizes = {
            (each.memory_mib, each.name) for kind in cluster.kinds for each in kind.profiles if "+" not in each.name
        }
        asked_mib = max((size for size, name in sizes if name == largest.profiles[0]), default=card_mib)
        for size, profile in sorted(sizes, reverse=True):
            other = _edited(fitter, partial(_with_profile, profile))
            if name := _first_fit(cluster, other, names):
                yield abs(1 - size / (asked_mib or 1)), f"profile {profile} fits now on {name}"
    elif found := highest(1, mib // unit, lambda n: attempt(count, n * unit, cores)):
        yield 1 - found[0] * unit / mib, f"{mib_name} {found[0]} fits now on {found[1]}"
    if found := highest(0, cores - 1, lambda n: attempt(count, None, n)):
        yield 1 - found[0] / cores, f"{cores_name} {found[0]} fits now on {found[1]}"
    if found := highest(1, count - 1, lambda n: attempt(n, None, cores)):
        yield 1 - found[0] / count, f"{count_name} {found[0]} fits now on {found[1]}"
    if cores and (found := highest(1, mib // unit, lambda n: attempt(count, n * unit, 0))):
        units = found[0]
        with_cores, name = highest(1, cores, lambda n: attempt(count, units * unit, n)) or (0, found[1])
        if with_cores < cores:
            loss = 2 - units * unit / mib - with_cores / cores
            yield loss + 1e-9, f"{mib_name} {units} with {cores_name} {with_cores} fits now on {name}"
