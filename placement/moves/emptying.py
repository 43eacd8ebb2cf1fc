"""Emptying the nodes that take the fewest moves for each card. No pod moves twice, or into room that a move frees."""

import math
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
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
_MOVES_WORTH_A_CARD, _FEWEST_MOVES = 1.7, 0.1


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
    plan: list[Emptied] = []
    for nodes in (in_use[first::blocks] for first in range(blocks)):
        greedy = _Block(books, nodes, movers, closed).empty()
        repacked = _Block(books, nodes, movers, closed).empty(first=[emptied.node for emptied in greedy])
        plan += max(greedy, repacked, key=lambda each: sum(emptied.cards for emptied in each))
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
        self._closed = closed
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
        self._may_be_emptied = np.zeros(len(nodes), dtype=np.bool_)

    def empty(self, *, first: Sequence[str] = ()) -> list[Emptied]:
        """The pods of the `first` nodes are packed all together, and those of the others a node at a time."""
        columns = self._table.columns
        sources = sorted(filter(self._movers.get, self._nodes), key=self._cost_of)
        if not first:
            self._may_be_emptied[[columns[name] for name in self._within_reach(sources)]] = True
        moves_by_source = self._move_all_from(first)
        has_received = {move.to for moves in moves_by_source.values() for move in moves}
        for name in sources:
            if name not in has_received and name not in moves_by_source:
                moves_by_source |= self._move_all_from([name])
                has_received.update(move.to for move in moves_by_source.get(name, ()))
        return [Emptied(name, int(self._cards[columns[name]]), moves) for name, moves in moves_by_source.items()]

    def _cost_of(self, name: str) -> tuple[float, int]:
        """Moves for each card. A card that is at most half booked counts in favour: its pods can fill a gap."""
        node, column = self._nodes[name], self._table.columns[name]
        charges = (charge_on(device.kind, node.booked(device.id)) for device in node.inventory.devices)
        gaps = sum(CARD - milli for milli in charges if 0 < milli <= CARD // 2) / CARD
        moves = max(len(self._movers[name]) - _MOVES_WORTH_A_CARD * gaps, _FEWEST_MOVES)
        return moves / int(self._cards[column]), -int(self._free_milli[column])

    def _within_reach(self, sources: Sequence[str]) -> Iterator[str]:
        """No more cards can be won than are free. The nodes that come later are as good as any to fill."""
        left_milli = self._free_milli[self._is_open].sum()
        for name in sources:
            column = self._table.columns[name]
            if left_milli <= 0:
                return
            yield name
            left_milli -= CARD * self._cards[column] if self._free_milli[column] > 0 else 0

    def _move_all_from(self, sources: Sequence[str]) -> dict[str, list[Move]]:
        """The largest pods first. A node of which one pod finds no place keeps them all."""
        columns = self._table.columns
        made: dict[str, list[tuple[Move, Mover]]] = {name: [] for name in sources}
        self._is_open[[columns[name] for name in sources]] = False
        leaving = [(name, mover) for name in sources for mover in self._movers[name]]
        for name, mover in sorted(leaving, key=lambda each: self._size_of(each[1]), reverse=True):
            if name not in made:
                continue
            if move := self._place(mover):
                made[name].append((move, mover))
                continue
            for earlier, its_mover in made.pop(name):
                self._take_back(earlier, its_mover.fitter.demand.host)
            self._is_open[columns[name]] = name not in self._closed
            self._may_be_emptied[columns[name]] = False
        moves_by_source = {name: [move for move, _ in pairs] for name, pairs in made.items()}
        self._may_be_emptied[[columns[move.to] for moves in moves_by_source.values() for move in moves]] = False
        return moves_by_source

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
        """Nodes that stay come first, then the tightest card, then the fullest node."""
        table, claims = self._table, fitter.demand.claims
        left = np.zeros(len(columns))
        if claims:
            need = table.need(fitter, claims[0].request)
            has_room = table.has_room(need)[:, columns]
            left = np.where(has_room, table.memory[:, columns] - need.memory[table.kind_ids[:, columns]], np.inf).min(0)
        order: list[int] = columns[
            np.lexsort((self._free_milli[columns], left, self._may_be_emptied[columns]))
        ].tolist()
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
