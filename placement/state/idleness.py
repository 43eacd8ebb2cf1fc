"""Whether a bound pod is idle, by its node's report."""

from collections.abc import Mapping

from placement.state.gangs import GangBook
from placement.state.node import NodeState
from placement.state.occupants import Occupant, OccupantBook


class Idleness:
    """Times are in seconds since 1970."""

    def __init__(self, occupants: OccupantBook, gangs: GangBook, nodes: Mapping[str, NodeState]) -> None:
        self._occupants = occupants
        self._gangs = gangs
        self._nodes = nodes

    def since_s(self, uid: str, now_s: float) -> float | None:
        """None for a busy pod. A gang is idle only if all of its members with devices are."""
        own_s = self._alone_since_s(self._occupants.get(uid), now_s)
        gang = self._gangs.of(uid) if own_s else None
        if own_s is None or gang is None:
            return own_s
        latest_s = own_s
        for member in map(self._occupants.get, gang.bound):
            if member and member.booking:
                member_s = self._alone_since_s(member, now_s)
                if member_s is None:
                    return None
                latest_s = max(latest_s, member_s)
        return latest_s

    def _alone_since_s(self, pod: Occupant | None, now_s: float) -> float | None:
        if pod is None or pod.activity is None or pod.booking is None:
            return None
        node = self._nodes.get(pod.node)
        if node is None or node.inventory.closed or not node.inventory.has_agent:
            return None  # Nobody would tell us that it has woken.
        return pod.activity.idle_since_s(now_s)
