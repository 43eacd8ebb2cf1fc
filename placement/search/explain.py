"""Refusals over many nodes, short enough for a pod's event."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Protocol

from placement.fit.fitter import Fitter
from placement.search.likeness import Likeness
from placement.state.node import NodeState
from protocol.refusals import Reason, Refusal

MAX_EXPLAINED_CLAIMS = 10_000


class Judge(Protocol):
    """What an explanation reads of the ledger."""

    @property
    def nodes(self) -> Mapping[str, NodeState]: ...

    @property
    def likeness(self) -> Likeness: ...

    def fullness(self, name: str) -> float: ...

    def verdicts(self, fitter: Fitter, names: Iterable[str]) -> Iterator[tuple[str, Refusal | None]]: ...


def refusal_messages(ledger: Judge, fitter: Fitter, names: Collection[str]) -> dict[str, str]:
    """A message for each node that does not fit.

    Nodes with one cause share one message, which has the numbers of the best of them. kube-scheduler counts
    equal messages, and cuts the event at 1,024 bytes. So that a pod of many containers cannot stall a large cluster,
    only as many nodes are explained as keep nodes times containers within MAX_EXPLAINED_CLAIMS.
    """
    # Of nodes that refuse it for one cause, only the best is fitted. It stands for the others.
    stands_for = dict(ledger.likeness.groups(fitter, names))
    represented = {name for group in stands_for.values() for name in group}
    others = [name for name in names if name not in represented]

    most_nodes = MAX_EXPLAINED_CLAIMS // max(len(fitter.demand.claims), 1)
    unexplained = _all_but_the_emptiest(ledger, others, most_nodes)
    messages = dict.fromkeys(unexplained, f"NodeNotExplained: no room either; the {most_nodes} emptiest are explained")

    to_fit = [*stands_for, *(name for name in others if name not in unexplained)]
    nodes_by_refusal: dict[Refusal, list[str]] = {}
    for name, refusal in ledger.verdicts(fitter, to_fit):
        if refusal:
            nodes_by_refusal.setdefault(refusal, []).append(name)

    for alike in _by_cause(nodes_by_refusal):
        best = max(alike, key=lambda refusal: (refusal.nearness, max(nodes_by_refusal[refusal])))
        best_node = max(nodes_by_refusal[best])
        message = str(best) if best.reason is Reason.NODE_UNREGISTERED else f"{best} ({best_node})"
        for refusal in alike:
            messages |= dict.fromkeys(nodes_by_refusal[refusal], message)
    for name, group in stands_for.items():
        messages |= dict.fromkeys(group, messages[name])
    return messages


def _all_but_the_emptiest(ledger: Judge, names: Collection[str], most_nodes: int) -> set[str]:
    nodes = ledger.nodes
    with_cards = [name for name in names if name in nodes]
    if len(with_cards) <= most_nodes:
        return set()
    return set(sorted(with_cards, key=ledger.fullness)[most_nodes:])


def _by_cause(refusals: Iterable[Refusal]) -> Iterable[list[Refusal]]:
    causes: dict[tuple[Reason, str], list[Refusal]] = {}
    for refusal in refusals:
        causes.setdefault((refusal.reason, refusal.detail), []).append(refusal)
    return causes.values()
