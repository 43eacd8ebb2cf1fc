"""What the author of a pod most likely meant, where no node could ever serve what is written."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from placement.fit.fitter import Fitter
from placement.state.node import NodeState
from protocol.devices import Kind
from protocol.refusals import Reason
from protocol.spelling import meant_resource

_MOST_NAMED = 6
_LONGEST_NAME = 40


def hint_for(fitter: Fitter, kinds: Collection[Kind], nodes: Mapping[str, NodeState]) -> str:
    """`kinds` are those of the cluster's devices. Nearly always there is none, and no node is looked at."""
    return _misspelled_resource(fitter, nodes) or _absent_model(fitter, kinds)


def with_hint(messages: Mapping[str, str], hint: str) -> dict[str, str]:
    """Only the commonest message of nodes with cards gets it, since kube-scheduler cuts its event short."""
    counts = Counter(messages.values())
    chosen = max(
        counts, key=lambda text: (not text.startswith(Reason.NODE_UNREGISTERED.label), counts[text]), default=""
    )
    longer = f"{chosen}; {hint}"
    return {name: longer if message == chosen else message for name, message in messages.items()}


def _misspelled_resource(fitter: Fitter, nodes: Mapping[str, NodeState]) -> str:
    for resource, _ in fitter.demand.counts:
        meant = meant_resource(resource, fitter.families)
        if meant and not any(resource in node.inventory.allocatable for node in nodes.values()):
            return f"no node has {resource}; did you mean {meant}?"
    return ""


def _absent_model(fitter: Fitter, kinds: Collection[Kind]) -> str:
    for claim in fitter.demand.claims:
        wanted = claim.request.selector.models
        if not wanted:
            continue
        models = sorted({kind.model for kind in kinds if kind.family == claim.request.family})
        if models and not any(_plain(item) in _plain(model) for item in wanted for model in models):
            return f"it asks for the model {_some(wanted, ' or ')}, and the cluster has {_some(models, ', ')}"
    return ""


def _plain(name: str) -> str:
    return name.upper().replace("-", " ")


def _some(names: Sequence[str], separator: str) -> str:
    shown = separator.join(name[:_LONGEST_NAME] for name in names[:_MOST_NAMED])
    return f"{shown}{separator}..." if len(names) > _MOST_NAMED else shown
