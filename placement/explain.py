"""Refusals over many nodes, short enough for a pod's event."""

from collections.abc import Iterable

from placement.fit import Fitter
from placement.ledger import Ledger
from protocol.refusals import Reason, Refusal


def refusal_messages(ledger: Ledger, fitter: Fitter, names: Iterable[str]) -> dict[str, str]:
    """A message for each node that does not fit.

    Nodes with one cause share one message, which has the numbers of the best of them. kube-scheduler counts
    equal messages, and cuts the event at 1,024 bytes.
    """
    causes: dict[tuple[Reason, str], list[tuple[str, Refusal]]] = {}
    for name in names:
        if isinstance(outcome := ledger.place(fitter, name), Refusal):
            causes.setdefault((outcome.reason, outcome.detail), []).append((name, outcome))
    messages: dict[str, str] = {}
    for (reason, _), refused in causes.items():
        best_name, best = max(refused, key=lambda each: (each[1].nearness, each[0]))
        message = str(best) if reason is Reason.NODE_UNREGISTERED else f"{best} ({best_name})"
        messages |= {name: message for name, _ in refused}
    return messages
