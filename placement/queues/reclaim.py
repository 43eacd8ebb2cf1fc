"""Finding who must give back what was lent. Nodes are ranked by charges alone, and only the best are searched."""

import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from placement.ledger.allowed_nodes import why_ruled_out
from placement.ledger.books import Books
from placement.ledger.draft import Draft
from placement.queues.bids import Appraiser
from placement.queues.rights import Rights
from placement.queues.whole_cards import WholeCards
from placement.state.occupants import Occupant
from placement.steps import Steps
from placement.victims.job import Job, Member
from placement.victims.on_node import Pods, Price
from placement.victims.search import make_room
from protocol.queues.cards import CARD
from protocol.refusals import Refusal

_NODES_COMPARED = 4
_MOST_NODES_SEARCHED = 64
_LIFE_FOR_EACH_POD_S = 0.00025  # Of a ranking, which takes about a hundredth of that to make.
_SHORTEST_LIFE_S = 0.5


class _Ranking(NamedTuple):
    nodes: list[str]
    until_s: float


class Rankings:
    """In a large cluster, claims that come close together share one look at all pods."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Ranking] = {}

    def find(self, key: Hashable, *, now_s: float) -> list[str] | None:
        self._known = {key: each for key, each in self._known.items() if now_s < each.until_s}
        return self._known[key].nodes if key in self._known else None

    def keep(self, key: Hashable, nodes: list[str], *, now_s: float, pods: int) -> None:
        if (life_s := pods * _LIFE_FOR_EACH_POD_S) >= _SHORTEST_LIFE_S:
            self._known[key] = _Ranking(nodes, now_s + life_s)


class Claim:
    """Of one job, in one pool."""

    def __init__(self, books: Books, rights: Rights, appraiser: Appraiser, rankings: Rankings) -> None:
        self._appraiser = appraiser
        self._books = books
        self._rights = rights
        self._rankings = rankings
        self._ranked: dict[int, list[str]] = {}  # By what one member needs.

    def may_evict(self, job: Job, victim: Occupant) -> bool:
        return self._rights.may_evict(victim)

    def propose(self, job: Job, draft: Draft, *, spared: Collection[str]) -> Steps[Draft | None]:
        """`job` is the claim's own, or some of its members."""
        for member in job.members:
            found = yield from self._on_free_room(member, draft)
            found = found or (yield from self._with_victims(job, member, draft, spared))
            if found is None:
                return None
            draft = found
        return draft

    def _on_free_room(self, member: Member, draft: Draft) -> Steps[Draft | None]:
        if not draft.table.possible(member.fitter, check_hosts=False).any():
            return None
        draft = draft.fork()
        outcome = yield from draft.placing(member.pod, member.fitter, member.nodes or ())
        return None if isinstance(outcome, Refusal) else draft

    def _with_victims(self, job: Job, member: Member, draft: Draft, spared: Collection[str]) -> Steps[Draft | None]:
        """A share, and a pod that lacks CPU or memory too, need the exact search."""
        needed = self._appraiser.needs_of(member.fitter).by_pool.get(self._rights.pool, 0)
        nodes = [name for name in (yield from self._most_promising(needed)) if name in (member.nodes or ())]
        claims = member.fitter.demand.claims
        whole_cards = claims[0].request.count if len(claims) == 1 and needed == claims[0].request.count * CARD else 0
        searched: set[str] = set()
        for place, name in enumerate(nodes):
            yield
            if why_ruled_out(self._books, member.pod, name):
                continue
            if whole_cards and name in draft.nodes and not draft.host_refusal(member.fitter.demand.host, name):
                victims = WholeCards(self._rights, draft, member, name, spared=spared).cheapest(whole_cards)
                if victims is None:
                    continue
                if found := self._taken(victims, member, draft, name):
                    return found
            if name in searched or len(searched) >= _MOST_NODES_SEARCHED:
                continue
            some = nodes[place : place + _NODES_COMPARED]
            searched.update(some)
            on_these = structs.replace(job, members=(Member(member.pod, member.fitter, some),))
            if found := (yield from make_room(draft, on_these, _Rule(self._rights, draft), spared=spared)):
                return found
        return None

    def _taken(self, victims: Pods, member: Member, draft: Draft, name: str) -> Draft | None:
        taken = draft.fork()
        for victim in victims:
            taken.remove(victim.uid)
        if isinstance(taken.place_on(member.pod, member.fitter, name), Refusal):
            return None
        return taken if self._rights.allow(taken.removed.values(), placed=taken.charges) else None

    def _free_on(self, name: str, pods: Iterable[Occupant]) -> int:
        node = self._books.nodes.get(name)
        return CARD * len(node.inventory.devices if node else ()) - sum(map(self._rights.size_of, pods))

    def _most_promising(self, needed: int) -> Steps[list[str]]:
        rights, books = self._rights, self._books
        if needed in self._ranked:
            return self._ranked[needed]
        key = rights.pool, needed, rights.givers, rights.ground
        nodes = self._rankings.find(key, now_s=rights.now_s)
        if nodes is None:
            ranked = []
            for name in list(books.nodes):
                pods = books.occupants.on(name)
                if evictable := list(filter(rights.may_evict, pods)):
                    estimate = self._estimate(evictable, short=needed - self._free_on(name, pods))
                    ranked += [(estimate, name)] if estimate else []
                yield
            nodes = [name for _, name in sorted(ranked)]
            self._rankings.keep(key, nodes, now_s=rights.now_s, pods=len(books.occupants.uids()))
        self._ranked[needed] = nodes
        return nodes

    def _estimate(self, evictable: Sequence[Occupant], *, short: int) -> Price | None:
        """Charges can add up to more than a card. So a node that seems a little too small is tried last."""
        sizes = list(map(self._rights.size_of, evictable))
        if sum(sizes) < short:
            return (math.inf, short - sum(sizes)) if short - sum(sizes) < CARD else None
        gravest, lost_work = -math.inf, 0.0
        for (gravity, work), size in sorted(zip(map(self._rights.price, evictable), sizes, strict=True)):
            gravest, lost_work, short = max(gravest, gravity), lost_work + work, short - size
            if short <= 0:
                break
        return gravest, lost_work


class _Rule:
    """For the search of one member's room, on top of the victims that the draft has already."""

    def __init__(self, rights: Rights, draft: Draft) -> None:
        self._rights = rights
        self._earlier = list(draft.removed.values())

    def may_evict(self, job: Job, victim: Occupant) -> bool:
        return self._rights.may_evict(victim)

    def cost(self, victims: Pods) -> Price:
        rights = self._rights
        if not rights.allow([*self._earlier, *victims]):
            return math.inf, len(victims)
        return max(map(rights.gravity, victims), default=-math.inf), sum(map(rights.lost_work, victims))

    def accepts(self, draft: Draft) -> bool:
        return self._rights.allow(draft.removed.values(), placed=draft.charges)
