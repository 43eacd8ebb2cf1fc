"""The cards that could serve a pod, were everybody gone from them."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from placement.fit.fit_pass import FitPass
from placement.gangs.crew import rules_key
from placement.ledger.allowed_nodes import why_ruled_out
from placement.ledger.books import Books
from placement.queues.bids import cheapest_offer
from placement.state.node import Inventory, NodeState
from placement.steps import Steps
from placement.victims.job import Member
from protocol.gangs.membership import LARGEST_GANG
from protocol.objects import Node, Role
from protocol.queues.cards import CARD, charge_on
from protocol.refusals import Refusal
from protocol.requests import NO_HOST

_KEPT_SHAPES = 32


class Suiting(NamedTuple):
    """For one kind of pod."""

    part: NDArray[np.int64]
    """By row and column: what one such pod takes of the card, or 0 if the card cannot serve it."""
    most_copies: NDArray[np.int64]
    """By column: how many the node's CPU and memory allow."""
    cards: int
    """How many one pod takes."""


class _Verdict(NamedTuple):
    inventory: Inventory
    rules: Node | None
    parts: list[int]
    most_copies: int


class _Known(NamedTuple):
    nodes_changed: int
    suiting: Suiting
    by_node: dict[str, _Verdict]


class Suitings:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._known: LRUCache[Hashable, _Known] = LRUCache(_KEPT_SHAPES)

    def of(self, member: Member) -> Steps[Suiting]:
        books, table = self._books, self._books.finder.table
        key = member.fitter.demand, member.fitter.policy, rules_key(member.pod)
        known = self._known.get(key)
        if known and known.nodes_changed == books.nodes_changed and known.suiting.part.shape == table.memory.shape:
            return known.suiting

        nodes_changed, by_node = books.nodes_changed, {}
        for name, node in list(books.nodes.items()):
            verdict = known.by_node.get(name) if known else None
            if verdict is None or verdict.inventory is not node.inventory or verdict.rules is not books.rules_of(name):
                verdict = self._judge(member, node)
                yield
            by_node[name] = verdict
        suiting = self._as_arrays(member, by_node)
        self._known[key] = _Known(nodes_changed, suiting, by_node)
        return suiting

    def _as_arrays(self, member: Member, by_node: dict[str, _Verdict]) -> Suiting:
        table = self._books.finder.table
        part, most_copies = np.zeros(table.memory.shape, np.int64), np.zeros(table.memory.shape[1], np.int64)
        for name, verdict in by_node.items():
            if verdict.parts and (column := table.columns.get(name)) is not None:
                part[: len(verdict.parts), column], most_copies[column] = verdict.parts, verdict.most_copies
        claims = [claim for claim in member.fitter.demand.claims if not claim.request.follows]
        running = sum(claim.request.count for claim in claims if claim.role is not Role.INIT)
        cards = max(running, *(claim.request.count for claim in claims), 1)
        most_on_a_node = int(np.count_nonzero(part, axis=0).max())  # Where there are fewer, its containers share.
        return Suiting(part, most_copies, min(cards, most_on_a_node) or 1)

    def _judge(self, member: Member, node: NodeState) -> _Verdict:
        fitter, inventory, rules = member.fitter, node.inventory, self._books.rules_of(node.name)
        sizes = zip(inventory.host, fitter.demand.host, strict=True) if inventory.host != NO_HOST else ()
        most_copies = min((size // needed for size, needed in sizes if needed), default=LARGEST_GANG)
        if not most_copies or why_ruled_out(self._books, member.pod, node.name):
            return _Verdict(inventory, rules, [], 0)
        if isinstance(FitPass(fitter.behind(None)).place(node.without(node.bookings)), Refusal):
            return _Verdict(inventory, rules, [], 0)
        return _Verdict(inventory, rules, self._parts(member, inventory), most_copies)

    def _parts(self, member: Member, inventory: Inventory) -> list[int]:
        """A slice needs a particular place, and several containers may share a card. So those take all of it."""
        fitter, request = member.fitter, member.fitter.shape.request
        assert request
        takes_all = fitter.needs_idle_cards or sum(not claim.request.follows for claim in fitter.demand.claims) > 1
        parts = []
        for device in inventory.devices:
            offer = cheapest_offer(fitter, device.kind, request)
            is_usable = device.healthy and device.id not in inventory.cordoned and request.selector.allows_id(device.id)
            part = charge_on(device.kind, offer.cost) if offer and is_usable else 0
            is_whole = offer is not None and (takes_all or offer.needs_idle or bool(offer.cost.mask))
            parts.append(CARD if part and is_whole else part)
        return parts
