"""Placing the pod that will replace a bound one."""

from collections.abc import Collection, Mapping

from msgspec import structs

from placement.fit.bars import Bars
from placement.fit.fitter import Fitter
from placement.state.node import NodeState
from protocol.objects import Pod
from protocol.refusals import Reason, Refusal

_NOT_PLANNED = Refusal(Reason.CARD_RESERVED, detail="a move has been planned onto other cards")


def successor_of(pod: Pod) -> Pod:
    """A stand-in for it, under whose UID its room is held."""
    return structs.replace(pod, metadata=structs.replace(pod.metadata, uid=successor_uid(pod.metadata.uid)))


def successor_uid(uid: str) -> str:
    return f"{uid}/next"


def kept_off(fitter: Fitter, cards: Mapping[str, Collection[str]]) -> Fitter:
    """`cards` is by node."""
    return fitter.behind(Bars(cards={name: dict.fromkeys(ids, _NOT_PLANNED) for name, ids in cards.items()}))


def kept_to(fitter: Fitter, node: NodeState, device_ids: Collection[str]) -> Fitter:
    return kept_off(fitter, {node.name: node.inventory.rows.keys() - set(device_ids)})
