"""Who must go with a victim: its gang, if that would fall below its minimum, and the pods that share its claims."""

from collections.abc import Collection

from msgspec import structs

from placement.ledger.draft import Draft
from placement.state.occupants import Occupant
from placement.victims.on_node import Pods

WHOLE_GANG = 0.25  # It ranks after the single pods of its priority.
_STALLED = -(2.0**33)  # Below every priority, since it does no work.


def stalled(member: Occupant) -> Occupant:
    return structs.replace(member, surcharge=_STALLED)


def with_their_gangs(chosen: Pods, draft: Draft, *, doomed: Collection[str]) -> Pods:
    """`chosen` itself, if nobody goes with them. The `doomed` are on their way out for others."""
    going = _with_broken_gangs(chosen, draft, doomed)
    while sharers := _sharers(going, draft, doomed):
        going = _with_broken_gangs([*going, *sharers], draft, doomed)
    return going


def _sharers(going: Pods, draft: Draft, doomed: Collection[str]) -> list[Occupant]:
    uids = {uid for pod in going for uid in draft.books.sharers_of(pod.uid)}
    staying = uids.difference((pod.uid for pod in going), draft.removed, doomed) if uids else ()
    return [occupant for uid in sorted(staying) if (occupant := draft.books.occupant(uid))]


def _with_broken_gangs(chosen: Pods, draft: Draft, doomed: Collection[str]) -> Pods:
    books = draft.books
    own = [pod.uid for pod in chosen if books.gangs.of(pod.uid)]
    if not own:
        return chosen
    going = {pod.uid: pod for pod in chosen}
    for gang in books.gangs.broken_without([*own, *draft.removed, *doomed]):
        if gang.bound.keys().isdisjoint(own):
            continue
        for uid in gang.bound:
            if uid not in draft.removed and uid not in doomed and (member := books.occupant(uid)):
                going[uid] = stalled(member) if gang.is_stalled else structs.replace(member, surcharge=WHOLE_GANG)
    return list(going.values())
