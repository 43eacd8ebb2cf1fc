"""Refusals over many nodes, short enough for a pod's event."""

from collections.abc import Collection

from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from protocol.refusals import Reason, Refusal

MAX_EXPLAINED_CLAIMS = 10_000


def refusal_messages(ledger: Ledger, fitter: Fitter, names: Collection[str]) -> dict[str, str]:
    """A message for each node that does not fit.

    Nodes with one cause share one message, which has the numbers of the best of them. kube-scheduler counts
    equal messages, and cuts the event at 1,024 bytes. So that a pod of many containers cannot stall a large cluster,
    only as many nodes are explained as keep nodes times containers within MAX_EXPLAINED_CLAIMS.
    """
    refused: dict[Refusal, list[str]] = {}
    most_nodes = MAX_EXPLAINED_CLAIMS // max(len(fitter.demand.claims), 1)
    with_cards = [name for name in names if name in ledger.nodes]
    unexplained = set(sorted(with_cards, key=ledger.fullness)[most_nodes:]) if len(with_cards) > most_nodes else set()
    for name, refusal in ledger.verdicts(fitter, (name for name in names if name not in unexplained)):
        if refusal:
            refused.setdefault(refusal, []).append(name)
    causes: dict[tuple[Reason, str], list[Refusal]] = {}
    for refusal in refused:
        causes.setdefault((refusal.reason, refusal.detail), []).append(refusal)
    messages = dict.fromkeys(unexplained, f"NodeNotExplained: no room either; the {most_nodes} emptiest are explained")
    for (reason, _), alike in causes.items():
        best = max(alike, key=lambda each: (each.nearness, max(refused[each])))
        message = str(best) if reason is Reason.NODE_UNREGISTERED else f"{best} ({max(refused[best])})"
        for refusal in alike:
            messages |= dict.fromkeys(refused[refusal], message)
    return messages
