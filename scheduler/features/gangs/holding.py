"""From a fit to the holds of all members, and to what each is to record."""

import secrets
from collections.abc import Iterable

from placement.gangs.crew import Crew
from placement.gangs.fitting import Fit
from placement.ledger.ledger import Change, Ledger
from placement.ledger.records import Hold
from placement.state.occupants import Occupant
from protocol.booking import Booking
from protocol.codecs.nomination import GANG_STARTING, GangStart, Nomination
from protocol.quota import account_of


def hold_room(ledger: Ledger, crew: Crew, fit: Fit, *, reason: str, lasts_s: float) -> dict[str, Nomination] | None:
    """By UID, or None if the fit is out of date. The first member on each node gives `reason` and its victims."""
    doomed = ledger.doomed()
    change = ledger.commit(fit.draft, reason=GANG_STARTING, lasts_s=lasts_s)
    if not isinstance(change, Change):
        return None
    holds = dict(change.holds)
    for member in crew.without_devices:
        pod, uid = member.pod, member.pod.metadata.uid
        booking = Booking(fit.hosts[uid], pod.full_name, {}, (), account_of(pod), {}, priority=pod.spec.priority)
        holds[uid] = Hold(booking, GANG_STARTING, member.fitter.demand.host, ledger.clock() + lasts_s)
        ledger.put_hold(uid, holds[uid])

    start = GangStart(secrets.token_hex(6), len(holds), crew.standing.minimum.size)
    in_the_way = _by_node(change.removed, [hold.node for hold in change.holds.values()])
    nominations = {}
    for uid, hold in holds.items():
        own = in_the_way.pop(hold.node, [])
        nominations[uid] = Nomination(
            version=1,
            node=hold.node,
            loads=dict(hold.booking.loads),
            victims=tuple(pod.as_victim() for pod in own if not pod.is_leaving and pod.uid not in doomed),
            leaving=tuple(pod.as_victim() for pod in own if pod.is_leaving or pod.uid in doomed),
            usage=dict(hold.booking.usage),
            reason=reason if own else GANG_STARTING,
            gang=start,
        )
    return nominations


def _by_node(removed: Iterable[Occupant], held_nodes: list[str]) -> dict[str, list[Occupant]]:
    """Those of other nodes go for a quota, or with their gang. They are listed under the first node."""
    by_node: dict[str, list[Occupant]] = {name: [] for name in held_nodes}
    for pod in removed:
        by_node.get(pod.node, by_node[held_nodes[0]]).append(pod)
    return by_node
