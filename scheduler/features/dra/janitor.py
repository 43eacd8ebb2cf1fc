"""The leader's care of claims: it fences allocations that may still be written, and clears those that nobody uses."""

import asyncio
import logging
from functools import partial

from kube._errands import Errands
from kube.api import Api
from placement.claims.state import Holding
from placement.ledger.claims import ClaimBook
from protocol.dra.names import FINALIZER
from protocol.dra.objects import ClaimKey, ResourceClaim
from scheduler.features.dra.claim_writes import ClaimWrites
from scheduler.line.features import Parts

log = logging.getLogger(__name__)


class Janitor:
    def __init__(self, parts: Parts, book: ClaimBook, writes: ClaimWrites) -> None:
        self._clock = parts.ledger.clock
        self._timings = parts.settings.timings
        self._book = book
        self._claims = book.state.shelf.claims.items
        self._writes = writes
        self._admitted_since: dict[ClaimKey, tuple[Holding, float]] = {}
        self._unused_since_s: dict[ClaimKey, float] = {}
        book.on_claim = self._claim_changed

    async def take_over(self, api: Api) -> None:
        """An earlier leader may have admitted an allocation of any claim that has the finalizer and none yet."""
        suspects = {key: claim for key, claim in self._claims.items() if self._may_be_admitted(claim)}

        async def fence(claim: ResourceClaim) -> None:
            await self._writes.fence(claim)
            del suspects[claim.key]

        # A namespace's policy can refuse the fence. Then we wait until the API server has given up any such write.
        until_s = self._clock() + self._timings.longest_write_s
        async with Errands() as errands:
            while suspects and (left_s := until_s - self._clock()) > 0:
                offers = [
                    errands.offer(key, partial(fence, claim), lane=key[0], what=f"fence claim {claim.full_name}")
                    for key, claim in suspects.items()
                ]
                pause_s = min(left_s, self._timings.retry_s)
                tasks = [task for task in offers if task]
                await (asyncio.wait(tasks, timeout=pause_s) if tasks else asyncio.sleep(pause_s))

    async def run(self, api: Api) -> None:
        async with Errands() as errands:
            while True:
                await asyncio.sleep(self._timings.retry_s)
                errands.keep_only(self._claims)
                for claim in self._admitted_too_long():
                    work, what = partial(self._writes.fence, claim), f"fence claim {claim.full_name}"
                    errands.offer(claim.key, work, lane=claim.key[0], what=what)
                for claim in self._stranded():
                    work, what = partial(self._clear, claim), f"clear the allocation of claim {claim.full_name}"
                    errands.offer(claim.key, work, lane=claim.key[0], what=what)

    def _may_be_admitted(self, claim: ResourceClaim) -> bool:
        return claim.status.allocation is None and FINALIZER in claim.metadata.finalizers

    def _claim_changed(self, key: ClaimKey) -> None:
        claim = self._claims.get(key)
        allocation = claim.status.allocation if claim else None
        if claim and allocation and allocation.our_results() and not claim.status.reserved_for:
            self._unused_since_s.setdefault(key, self._clock())
        else:
            self._unused_since_s.pop(key, None)

    def _admitted_too_long(self) -> list[ResourceClaim]:
        now_s, earlier = self._clock(), self._admitted_since
        self._admitted_since = {}
        for key in self._book.without_payer():
            holding = self._book.state.holdings[key]
            if holding.admitted_version:
                known, since_s = earlier.get(key, (holding, now_s))
                self._admitted_since[key] = holding, since_s if known is holding else now_s
        late = (
            key for key, (_, since_s) in self._admitted_since.items() if now_s - since_s >= self._timings.admitted_s
        )
        return [self._claims[key] for key in late]

    def _stranded(self) -> list[ResourceClaim]:
        """Also those whose cards have failed before any pod was bound, which would else wait for those cards."""
        oldest_s = self._clock() - self._timings.stranded_s
        unused = {key for key, since_s in self._unused_since_s.items() if since_s <= oldest_s}
        unsound = {key for key in self._book.without_payer() if self._book.why_unsound(key)}
        claims = (self._claims[key] for key in unused | unsound if not self._book.has_payer(key))
        return [claim for claim in claims if claim.status.allocation]

    async def _clear(self, claim: ResourceClaim) -> None:
        log.info("clearing the allocation of claim %s, which no pod can use", claim.full_name)
        await self._writes.clear(claim)
