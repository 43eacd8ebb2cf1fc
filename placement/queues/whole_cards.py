"""The victims for a pod that takes whole cards. They are all pods of some cards, so no sets need be tried."""

from collections.abc import Collection, Iterable, Sequence

from placement.ledger.draft import Draft
from placement.queues.rights import Rights
from placement.state.occupants import Occupant
from placement.victims.gangs import with_their_gangs
from placement.victims.job import Member
from placement.victims.on_node import Pods


class WholeCards:
    """On one node of a draft."""

    def __init__(self, rights: Rights, draft: Draft, member: Member, name: str, *, spared: Collection[str]) -> None:
        self._rights = rights
        self._draft = draft
        self._spared = spared
        node, bars = draft.nodes[name], member.fitter.bars
        usable = (each for each in node.inventory.devices if each.healthy and not (bars and bars.against(name, each)))
        self._tenants: dict[str, list[Occupant]] = {device.id: [] for device in usable}
        """By card, of those from which all may go."""
        for key, booking in node.bookings.items():
            occupant = draft.books.occupants.get(key)
            may_go = occupant is not None and rights.may_evict(occupant) and key not in spared
            for card in booking.loads.keys() & self._tenants.keys():
                if occupant and may_go:
                    self._tenants[card].append(occupant)
                else:
                    del self._tenants[card]

    def cheapest(self, count: int) -> Pods | None:
        """A small victim may leave its queue with too little for a large one to go, which alone would do."""
        if len(self._tenants) < count:
            return None
        cheapest_first = sorted(filter(None, self._tenants.values()), key=self._price)
        victims = self._in_turn(cheapest_first, count)
        largest_first = sorted(cheapest_first, key=lambda pods: -sum(map(self._rights.size_of, pods)))
        if victims is None and largest_first != cheapest_first:
            return self._in_turn(largest_first, count)
        return victims

    def _in_turn(self, cards: Iterable[Pods], count: int) -> Pods | None:
        """Less any that the later ones make needless."""
        chosen: list[Pods] = []
        for pods in cards:
            if self._free_without(chosen) >= count:
                break
            if self._may_all_go([*chosen, pods]):
                chosen.append(pods)
        if self._free_without(chosen) < count:
            return None
        for pods in chosen[-2::-1]:
            rest = [other for other in chosen if other is not pods]
            chosen = rest if self._free_without(rest) >= count else chosen
        return self._in_all(chosen)

    def _free_without(self, chosen: Sequence[Pods]) -> int:
        gone = {pod.uid for pods in chosen for pod in pods}
        return sum(all(pod.uid in gone for pod in pods) for pods in self._tenants.values())

    def _may_all_go(self, chosen: Sequence[Pods]) -> bool:
        going = self._in_all(chosen)
        may_each = all(self._rights.may_evict(pod) and pod.uid not in self._spared for pod in going)
        return may_each and self._rights.allow([*self._draft.removed.values(), *going])

    def _in_all(self, chosen: Sequence[Pods]) -> Pods:
        """With the rest of their gangs."""
        each_once = {pod.uid: pod for pods in chosen for pod in pods}.values()
        staying = [pod for pod in each_once if not self._rights.is_going(pod)]
        awaited = [pod for pod in each_once if self._rights.is_going(pod)]
        return [*awaited, *with_their_gangs(staying, self._draft, doomed=self._rights.doomed)]

    def _price(self, pods: Pods) -> tuple[float, float]:
        prices = list(map(self._rights.price, pods))
        return max(gravity for gravity, _ in prices), sum(lost_work for _, lost_work in prices)
