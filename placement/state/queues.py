"""What each queue holds of each pool, against its guarantee and its limit. Amounts are in thousandths of a card."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from cachetools import LRUCache
from msgspec import Struct

from placement.state.node import Inventory, NodeState
from placement.state.occupants import Occupant
from protocol.booking import Booking
from protocol.devices import Amount, Kind
from protocol.objects import Pod
from protocol.queues.cards import CARD, charge_on, counted_cards, in_cards, is_card
from protocol.queues.config import DEFAULT, Queue, QueueConfig
from protocol.queues.tickets import PREEMPTIBLE, Ticket, read_ticket
from protocol.refusals import Reason, Refusal

_KEPT_MEMBERSHIPS = 8192


class Team:
    """One queue, and what it and its children hold. All mappings are by pool."""

    def __init__(self, queue: Queue, parent: "Team | None") -> None:
        self.queue = queue
        self.name = queue.name
        self.above: tuple[Team, ...] = (parent, *parent.above) if parent else ()
        """Its parent comes first."""
        self.has_a_limit: bool = bool(queue.limit) or (parent is not None and parent.has_a_limit)
        self.guarantee: dict[str, int] = {}
        """Scaled down where a pool cannot keep all guarantees."""
        self.held: defaultdict[str, int] = defaultdict(int)
        self.protected: defaultdict[str, int] = defaultdict(int)
        self.leaving: defaultdict[str, int] = defaultdict(int)
        self.history: dict[str, float] = {}

    @property
    def upwards(self) -> tuple["Team", ...]:
        """Not stored, since that would be a cycle."""
        return (self, *self.above) if self.above else (self,)

    def fits_its_guarantee(self, pool: str, more: int) -> bool:
        return self.held[pool] + more <= self.guarantee.get(pool, 0)

    def borrowed(self, pool: str, more: int = 0) -> int:
        return max(self.held[pool] + more - self.guarantee.get(pool, 0), 0)

    def rank(self, pool: str, more: int = 0) -> float:
        """The lowest borrows next."""
        weight = self.queue.weight
        return (self.borrowed(pool, more) + self.history.get(pool, 0.0)) / weight if weight else float("inf")


class Charge(Struct, frozen=True, gc=False):
    """Of one booking."""

    team: Team
    node: str
    by_pool: Mapping[str, int]
    is_protected: bool = False
    is_leaving: bool = False


class QueueBook:
    """It counts nothing while it has no `config`."""

    def __init__(self) -> None:
        self.config: QueueConfig | None = None
        self.teams: dict[str, Team] = {}
        self.charges: dict[str, Charge] = {}
        """Under the key that the booking has on its node."""
        self.on_room: Callable[[Team], None] = lambda team: None
        """Told when a leaf holds less, and that may matter to a limit or to protected pods."""
        self.capacity: Counter[str] = Counter()
        """By pool, of the cards that are in service."""
        self.promised: Counter[str] = Counter()
        self._was_rescaled = False
        self._cards: Counter[Kind] = Counter()
        self._pools: dict[str, str] = {}
        self._memberships: LRUCache[tuple[str, str], Team] = LRUCache(_KEPT_MEMBERSHIPS)

    def configure(self, config: QueueConfig | None) -> None:
        """The caller then adds every booking again."""
        earlier = self.teams
        self.config, self.teams, self.charges, self._pools = config, {}, {}, {}
        self._memberships.clear()
        self.promised.clear()
        self.capacity.clear()
        if config is None:
            return
        for name, queue in config.queues.items():
            team = self.teams[name] = Team(queue, self.teams.get(queue.parent))
            team.history = earlier[name].history if name in earlier else {}
            if not team.above:
                self.promised.update(queue.guarantee)
        self._count_capacity()
        self._scale_guarantees()

    # Pools

    def pool_of(self, kind: Kind) -> str:
        pool = self._pools.get(kind.model)
        if pool is None:
            pool = self._pools[kind.model] = self.config.pool_of(kind.model) if self.config else DEFAULT
        return pool

    def count_cards(self, *, before: Inventory, now: Inventory) -> None:
        gone, come = _in_service(before), _in_service(now)
        if gone == come:
            return
        self._cards = self._cards - gone + come
        if self.config:
            was_short = bool(self.short_pools())
            self._count_capacity()
            if was_short or self.short_pools():
                self._scale_guarantees()

    def short_pools(self) -> list[str]:
        """Those that cannot keep all guarantees."""
        return [pool for pool, amount in self.promised.items() if amount > self.capacity[pool]]

    def take_rescaling(self) -> bool:
        """Whether guarantees have changed since the last call."""
        was_rescaled, self._was_rescaled = self._was_rescaled, False
        return was_rescaled

    def _count_capacity(self) -> None:
        self.capacity.clear()
        for kind, count in self._cards.items():
            self.capacity[self.pool_of(kind)] += count * CARD

    def _scale_guarantees(self) -> None:
        short, self._was_rescaled = self.short_pools(), True
        for team in self.teams.values():
            team.guarantee = {
                pool: amount * self.capacity[pool] // self.promised[pool] if pool in short else amount
                for pool, amount in team.queue.guarantee.items()
            }

    # Membership

    def team_of(self, namespace: str, ticket: Ticket) -> Team:
        """A leaf. The pods of a queue that has been removed run on under `default`."""
        assert self.config
        if ticket.is_issued:
            return self.teams[ticket.queue if self.config.is_leaf(ticket.queue) else DEFAULT]
        key = namespace, ticket.queue
        try:
            return self._memberships[key]
        except KeyError:
            own = self.config.queues_of(namespace)
            chosen = next((queue for queue in own if queue.answers_to(ticket.queue)), own[0])
            team = self._memberships[key] = self.teams[chosen.name]
            return team

    def team_of_pod(self, pod: Pod) -> Team:
        return self.team_of(pod.metadata.namespace, read_ticket(pod))

    def ticket_for(self, pod: Pod) -> Ticket:
        """For a pod that is being placed."""
        ticket = read_ticket(pod)
        if self.config is None:
            return ticket
        team = self.team_of(pod.metadata.namespace, ticket)
        return Ticket(team.name, ticket.is_protected, ticket.is_backfill, ticket.deadline_s, is_issued=True)

    def may_preempt(self, pod: Pod, victim: Occupant) -> bool:
        """Priority counts only within a queue. A pod without cards is in none, and so is left to priority."""
        charge = self.charges.get(victim.uid)
        if charge is None or victim.is_leaving:
            return True
        return charge.team is self.team_of_pod(pod) and not charge.is_protected

    # Counting

    def charge_of(self, booking: Booking, node: NodeState, *, beside: Booking | None = None) -> Charge:
        """`beside` is the booking that this one is the growth of."""
        by_pool = self.by_pool(booking.loads, node.inventory, beside.loads if beside else {})
        team = self.team_of(booking.account.namespace, booking.ticket)
        return Charge(team, booking.node, by_pool, booking.ticket.is_protected, booking.is_leaving)

    def by_pool(
        self, loads: Mapping[str, Amount], inventory: Inventory, beside: Mapping[str, Amount]
    ) -> dict[str, int]:
        """A card that its node no longer lists counts for nothing, as it does in the pool's capacity."""
        amounts: dict[str, int] = {}
        for device_id, load in loads.items():
            if (device := inventory.device(device_id)) and is_card(kind := device.kind):
                had = beside.get(device_id)
                amount = charge_on(kind, had.plus(load)) - charge_on(kind, had) if had else charge_on(kind, load)
                pool = self.pool_of(kind)
                amounts[pool] = amounts.get(pool, 0) + amount
        return amounts

    def add(self, key: str, charge: Charge) -> None:
        self.remove(key)
        if charge.by_pool:
            self.charges[key] = charge
            _count(charge, 1)

    def remove(self, key: str) -> None:
        if charge := self.charges.pop(key, None):
            _count(charge, -1)

    def tell_of_room(self, booking: Booking) -> None:
        """Once it has gone for good."""
        if self.config:
            team = self.team_of(booking.account.namespace, booking.ticket)
            if self.is_capped(team, booking.ticket.is_protected):
                self.on_room(team)

    # Limits

    def is_capped(self, team: Team, is_protected: bool) -> bool:
        return team.has_a_limit or (is_protected and self._caps_protected(team))

    def _caps_protected(self, team: Team) -> bool:
        """Where nothing is reclaimed, protection takes nothing from anybody."""
        return self.config is not None and self.config.reclaims and not team.queue.is_kueues

    def headroom(self, team: Team, pool: str, *, is_protected: bool) -> float:
        """How much more the leaf may hold. Infinite if nothing caps it."""
        room = float("inf")
        if team.has_a_limit:
            for level in team.upwards:
                if pool in level.queue.limit:
                    room = min(room, level.queue.limit[pool] - level.held[pool])
        if is_protected and self._caps_protected(team):
            room = min(room, team.guarantee.get(pool, 0) - team.protected[pool])
        return room

    def refusal(self, new: Charge, *, without: Iterable[str] = (), adding: Iterable[Charge] = ()) -> Refusal | None:
        """Were the bookings with those keys gone, and had those charges come."""
        team = new.team
        if not self.is_capped(team, new.is_protected):
            return None
        changes = [(self.charges[key], -1) for key in without if key in self.charges]
        changes += [(charge, 1) for charge in adding]
        for pool, asked in new.by_pool.items():
            for level in team.upwards if asked else ():
                if pool in level.queue.limit:
                    under = (change for change in changes if level in change[0].team.upwards)
                    held = level.held[pool] + _total(under, pool)
                    if held + asked > level.queue.limit[pool]:
                        return _over_limit(level, pool, held=held, asked=asked)
            if asked and new.is_protected and self._caps_protected(team):
                own = (change for change in changes if change[0].team is team and change[0].is_protected)
                held = team.protected[pool] + _total(own, pool)
                if held + asked > team.guarantee.get(pool, 0):
                    return _over_guarantee(team, pool, held=held, asked=asked)
        return None


def _in_service(inventory: Inventory) -> Counter[Kind]:
    usable = (each for each in inventory.devices if each.healthy and each.id not in inventory.cordoned)
    return Counter(each.kind for each in usable if is_card(each.kind) and each.kind.family not in inventory.closed)


def _count(charge: Charge, sign: int) -> None:
    for team in charge.team.upwards:
        for pool, amount in charge.by_pool.items():
            team.held[pool] += sign * amount
            if charge.is_protected:
                team.protected[pool] += sign * amount
            if charge.is_leaving:
                team.leaving[pool] += sign * amount


def _total(changes: Iterable[tuple[Charge, int]], pool: str) -> int:
    return sum(sign * charge.by_pool.get(pool, 0) for charge, sign in changes)


def _over_limit(team: Team, pool: str, *, held: int, asked: int) -> Refusal:
    limit = team.queue.limit[pool]
    detail = (
        f"queue {team.name} is limited to {counted_cards(limit)} of pool {pool}, "
        f"holds {in_cards(held)}, and this needs {in_cards(asked)}"
    )
    return Refusal(Reason.QUEUE_LIMIT, asked, max(limit - held, 0), detail)


def _over_guarantee(team: Team, pool: str, *, held: int, asked: int) -> Refusal:
    guarantee = team.guarantee.get(pool, 0)
    detail = (
        f'pods with {PREEMPTIBLE}: "false" must fit the guarantee of queue {team.name}, {counted_cards(guarantee)} '
        f"of pool {pool}; they hold {in_cards(held)}, and this needs {in_cards(asked)}"
    )
    return Refusal(Reason.QUEUE_GUARANTEE, asked, max(guarantee - held, 0), detail)
