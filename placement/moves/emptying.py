"""Emptying the nodes that take the fewest moves for each card. No pod moves twice, or into room that a move frees."""

import math
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from placement.fit.fit_pass import FitPass
from placement.fit.fitter import Fitter
from placement.ledger.allowed_nodes import why_ruled_out
from placement.ledger.books import Books
from placement.search.table import Columns, Mask, RoomTable
from placement.state.hosts import host_minus
from placement.state.node import NodeState
from protocol.booking import plan_booking
from protocol.objects import Pod
from protocol.policy import CardRule
from protocol.queues.cards import CARD, charge_on, is_card
from protocol.refusals import Refusal
from protocol.requests import NO_HOST, Host

_LARGEST_BLOCK = 1500  # Of nodes that trade pods among themselves. It keeps the time in proportion to the cluster.
_MOST_EXACT_FITS = 64


class Mover(NamedTuple):
    """A pod that may move, with or without devices."""

    pod: Pod
    fitter: Fitter


class Move(NamedTuple):
    pod: Pod
    to: str
    devices: tuple[str, ...]


class Emptied(NamedTuple):
    node: str
    cards: int
    moves: list[Move]


def cards_of(node: NodeState) -> int:
    return sum(is_card(device.kind) for device in node.inventory.devices)


def booked_milli(node: NodeState) -> int:
    return sum(charge_on(device.kind, node.booked(device.id)) for device in node.inventory.devices)


def plan_emptying(
    books: Books, movers: Mapping[str, Sequence[Mover]], *, closed: Container[str] = (), max_moves: int | None = None
) -> list[Emptied]:
    """`movers` has the nodes on which all pods may move. The `closed` take none. Any part of the plan is a plan too."""
    in_use = [
        node for node in books.nodes.values() if cards_of(node) and (node.name in movers or node.name not in closed)
    ]
    in_use.sort(key=lambda node: (node.inventory.devices[0].kind.model, len(node.inventory.devices), node.name))
    blocks = math.ceil(len(in_use) / _LARGEST_BLOCK)
    plan = [each for first in range(blocks) for each in _Block(books, in_use[first::blocks], movers, closed).empty()]
    plan.sort(key=lambda emptied: (len(emptied.moves) / emptied.cards, emptied.node))
    return plan if max_moves is None else _within(plan, max_moves)


def _within(plan: Iterable[Emptied], max_moves: int) -> list[Emptied]:
    chosen = []
    for emptied in plan:
        if len(emptied.moves) <= max_moves:
            max_moves -= len(emptied.moves)
            chosen.append(emptied)
    return chosen


class _Block:
    """It has its own copy of the nodes, since it takes back many more places than a draft is made for."""

    def __init__(
        self, books: Books, nodes: Sequence[NodeState], movers: Mapping[str, Sequence[Mover]], closed: Container[str]
    ) -> None:
        self._books = books
        self._movers = movers
        self._nodes = {node.name: node.without(()) for node in nodes}
        self._table = RoomTable()
        self._packers: dict[Fitter, Fitter] = {}
        for node in self._nodes.values():
            self._table.set_node(node)
            has_no_sizes = node.inventory.host == NO_HOST
            self._table.set_host(node.name, Host(2**40, 2**40) if has_no_sizes else books.free_host(node.name))
        self._cards = np.array([cards_of(node) for node in nodes])
        self._free_milli = CARD * self._cards - np.array([booked_milli(node) for node in nodes])
        self._is_open: Mask = np.array([node.name not in closed for node in nodes])
        self._worth = np.zeros(len(nodes))
        """Of a node that may yet be emptied: the cards that it gives for each move."""

    def empty(self) -> list[Emptied]:
        columns = self._table.columns
        sources = [name for name in self._nodes if self._movers.get(name)]
        for name in sources:
            self._worth[columns[name]] = self._cards[columns[name]] / len(self._movers[name])
        sources.sort(key=lambda name: (-self._worth[columns[name]], -self._free_milli[columns[name]]))
        self._give_up_those_beyond_reach(sources)
        plan, has_received = [], set[str]()
        for name in sources:
            if name not in has_received and (moves := self._move_all_from(name)):
                plan.append(Emptied(name, int(self._cards[columns[name]]), moves))
                has_received.update(move.to for move in moves)
                self._worth[[columns[move.to] for move in moves]] = 0
        return plan

    def _give_up_those_beyond_reach(self, sources: Sequence[str]) -> None:
        """No more cards can be won than are free. The nodes that come later are as good as any to fill."""
        columns = [self._table.columns[name] for name in sources]
        won_before = np.cumsum(self._cards[columns]) - self._cards[columns]
        beyond = CARD * won_before >= self._free_milli[self._is_open].sum()
        self._worth[np.array(columns, dtype=np.intp)[beyond]] = 0

    def _move_all_from(self, source: str) -> list[Move]:
        column = self._table.columns[source]
        was_open, self._is_open[column] = self._is_open[column], False
        moves: list[Move] = []
        movers = sorted(self._movers[source], key=self._size_of, reverse=True)
        for mover in movers:
            move = self._place(mover)
            if move is None:
                for made, earlier in zip(moves, movers, strict=False):
                    self._take_back(made, earlier.fitter.demand.host)
                self._is_open[column], self._worth[column] = was_open, 0
                return []
            moves.append(move)
        return moves

    def _size_of(self, mover: Mover) -> tuple[int, int, Host]:
        booking = self._books.booking(mover.pod.metadata.uid)
        loads = booking.loads.values() if booking else ()
        return len(loads), sum(load.memory_mib for load in loads), mover.fitter.demand.host

    def _place(self, mover: Mover) -> Move | None:
        fitter = self._packer_for(mover.fitter)
        columns = np.flatnonzero(self._table.possible(fitter, check_hosts=True) & self._is_open)
        tries = 0
        for column in self._best_first(fitter, columns):
            node = self._nodes[self._table.names[column]]
            if why_ruled_out(self._books, mover.pod, node.name):
                continue
            outcome = FitPass(fitter).place(node)
            if not isinstance(outcome, Refusal):
                booking = plan_booking(mover.pod, node.name, fitter.demand, outcome, fitter.families)
                node.add(mover.pod.metadata.uid, booking)
                self._changed(node, booking.loads, taken=fitter.demand.host)
                return Move(mover.pod, node.name, tuple(booking.loads))
            if (tries := tries + 1) >= _MOST_EXACT_FITS:
                break
        return None

    def _best_first(self, fitter: Fitter, columns: Columns) -> list[int]:
        """Nodes that stay come first, then the tightest card, then the node that keeps most CPU for its free cards."""
        table, claims = self._table, fitter.demand.claims
        left = np.zeros(len(columns))
        if claims:
            need = table.need(fitter, claims[0].request)
            has_room = table.has_room(need)[:, columns]
            left = np.where(has_room, table.memory[:, columns] - need.memory[table.kind_ids[:, columns]], np.inf).min(0)
        cpu_left = table.host_cpu[columns] - fitter.demand.host.cpu_milli
        free_milli = self._free_milli[columns]
        by_host = -cpu_left / np.maximum(free_milli, 1) if claims else free_milli / np.maximum(cpu_left, 1)
        order: list[int] = columns[np.lexsort((by_host, left, self._worth[columns]))].tolist()
        return order

    def _packer_for(self, fitter: Fitter) -> Fitter:
        """Whatever the pod's policy, it takes the fullest card. One that wants a card to itself still gets one."""
        if fitter not in self._packers:
            kept = (rule for rule in fitter.policy.card if rule not in (CardRule.SPREAD, CardRule.BINPACK))
            policy = fitter.policy._replace(card=(*kept, CardRule.BINPACK))
            self._packers[fitter] = Fitter(fitter.demand, policy, fitter.families, fitter.account)
        return self._packers[fitter]

    def _take_back(self, move: Move, host: Host) -> None:
        node = self._nodes[move.to]
        node.remove(move.pod.metadata.uid)
        self._changed(node, move.devices, taken=host_minus(NO_HOST, host))

    def _changed(self, node: NodeState, device_ids: Collection[str], *, taken: Host) -> None:
        table, column = self._table, self._table.columns[node.name]
        table.update(node, device_ids)
        free = Host(int(table.host_cpu[column]), int(table.host_memory[column]))
        table.set_host(node.name, host_minus(free, taken))
        self._free_milli[column] = CARD * self._cards[column] - booked_milli(node)
