"""The holds that are recorded on waiting pods, and so outlive a scheduler and are seen by the tools."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from placement.ledger.books import Books
from placement.ledger.records import Hold
from protocol.accounting.demand import Ask, read_ask, read_demand
from protocol.accounting.usage import least_usage
from protocol.booking import Booking
from protocol.codecs.nomination import Nomination, read_nomination
from protocol.errors import InputError
from protocol.family import Families
from protocol.objects import Pod
from protocol.queues.tickets import read_ticket
from protocol.quota import account_of


class Nominee(NamedTuple):
    pod: Pod
    nomination: Nomination


class Nominations:
    """It acts only when an annotation changes. An older version of the pod thus never ends a hold that is newer."""

    def __init__(self, books: Books, families: Families, *, ask_of: Callable[[Pod], Ask] | None = None) -> None:
        self._ask_of = ask_of or partial(read_ask, families=families)
        self._books = books
        self._families = families
        self._nominees: dict[str, Nominee] = {}

    @property
    def nominees(self) -> Mapping[str, Nominee]:
        return self._nominees

    def put(self, pod: Pod) -> None:
        """For a pod that is not bound."""
        uid = pod.metadata.uid
        nomination = None if pod.metadata.deletion_timestamp else read_nomination(pod)
        if nomination is None:
            self.drop(uid)
            return
        known = self._nominees.get(uid)
        self._nominees[uid] = Nominee(pod, nomination)
        if known is None or known.nomination != nomination or self._books.hold_of(uid) is None:
            self._books.put_hold(uid, self._hold_of(pod, nomination))

    def drop(self, uid: str) -> None:
        if self._nominees.pop(uid, None):
            self._books.unhold(uid)

    def _hold_of(self, pod: Pod, nomination: Nomination) -> Hold:
        ask = self._ask_of(pod)
        booking = Booking(
            node=nomination.node,
            pod=pod.full_name,
            loads=nomination.loads,
            counts=ask.counts,
            account=account_of(pod),
            usage=self._usage_of(pod) if nomination.usage is None else nomination.usage,
            priority=pod.spec.priority,
            ticket=read_ticket(pod),
        )
        return Hold(booking, nomination.reason, ask.host, awaited=nomination.awaited)

    def _usage_of(self, pod: Pod) -> Mapping[str, int]:
        """For a nomination of the first release, which does not say."""
        with suppress(InputError):
            return least_usage(read_demand(pod, self._families), self._families)
        return {}
