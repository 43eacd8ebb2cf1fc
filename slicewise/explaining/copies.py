"""How many of a manifest's pods would fit, all together."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from placement.ledger.draft import Draft
from placement.search.constraints import rule_obstacles
from placement.state.hosts import host_minus, host_plus
from protocol.refusals import Refusal
from protocol.requests import Host
from protocol.resources import host_of
from slicewise.cluster.manifests import Template
from slicewise.cluster.view import Cluster


class Fitted(NamedTuple):
    copies: int
    why_no_more: str = ""


def fit_together(cluster: Cluster, templates: Sequence[Template]) -> list[Fitted]:
    """One for each template, which admission has completed. Those with devices choose first. Raises InputError."""
    draft = cluster.ledger.draft()
    fitted: dict[int, Fitted] = {}
    for number, template in enumerate(templates):
        if not cluster.settings.fitter_for(template.pod).demand.empty:
            fitted[number] = _with_devices(cluster, draft, template, uid_prefix=f"new-{number}")

    taken = {name: cluster.ledger.used_host(name) for name in cluster.nodes}
    for place in draft.places.values():
        taken[place.booking.node] = host_plus(taken[place.booking.node], place.host)
    for number, template in enumerate(templates):
        if number not in fitted:
            fitted[number] = _without_devices(cluster, taken, template)
    return [fitted[number] for number in range(len(templates))]


def _with_devices(cluster: Cluster, draft: Draft, template: Template, *, uid_prefix: str) -> Fitted:
    fitter = cluster.settings.fitter_for(template.pod)
    for placed in range(template.copies):
        metadata = structs.replace(template.pod.metadata, uid=f"{uid_prefix}-{placed}")
        outcome = draft.place(structs.replace(template.pod, metadata=metadata), fitter, cluster.nodes)
        if isinstance(outcome, Refusal):
            return Fitted(placed, str(outcome))
    return Fitted(template.copies)


def _without_devices(cluster: Cluster, taken: dict[str, Host], template: Template) -> Fitted:
    pod, left = template.pod, template.copies
    needed = cluster.settings.ask_of(pod).host
    for name, node in cluster.nodes.items():
        if any(rule_obstacles(pod, pod.spec.node_selector, node)):
            continue
        free = host_minus(host_of(node.status.allocatable), taken[name])
        here = min([left, *(max(have, 0) // need for have, need in zip(free, needed, strict=True) if need)])
        taken[name] = host_plus(taken[name], Host(here * needed.cpu_milli, here * needed.memory_mib))
        left -= here
    return Fitted(template.copies - left, "no node has the CPU and memory left" if left else "")
