"""The parts that serve DRA claims, put together."""

import asyncio
from contextlib import suppress

from kube.api import Api, ApiError
from kube.watch import Watcher
from placement.claims.catalog import Catalog
from protocol.dra import names
from protocol.dra.objects import ClaimTemplate, DeviceClass, ResourceClaim, ResourceSlice, TaintRule
from scheduler.features.dra.allocator import Allocator
from scheduler.features.dra.claim_writes import ClaimWrites
from scheduler.features.dra.janitor import Janitor
from scheduler.features.dra.usher import Usher
from scheduler.features.dra.waker import Waker
from scheduler.line.features import Feature, Parts

ALLOCATIONS_ROUTE = "/webhook/allocations"


def dra(parts: Parts) -> Feature:
    book = parts.claims
    if book is None:
        return Feature()
    assert parts.api
    writes = ClaimWrites(parts.api, book)
    usher, janitor = Usher(parts, book, writes), Janitor(parts, book, writes)
    waker = Waker(parts, book.state, usher)
    shelf, catalog = book.state.shelf, book.state.catalog
    taint_rules = _TaintRules(parts.api, catalog, look_again_s=parts.settings.timings.look_again_s)
    return Feature(
        listeners=[usher, waker.unasked],
        duties=[janitor.run, waker.run, taint_rules.follow],
        escorts=[usher],
        watches=[
            lambda api, pace: Watcher(api, names.CLASSES, DeviceClass, shelf.classes, pace=pace),
            lambda api, pace: Watcher(api, names.TEMPLATES, ClaimTemplate, shelf.templates, pace=pace),
            lambda api, pace: Watcher(api, names.SLICES, ResourceSlice, catalog, fields=names.OUR_SLICES, pace=pace),
            lambda api, pace: Watcher(api, names.CLAIMS, ResourceClaim, book, pace=pace),
        ],
        takeovers=[janitor.take_over, taint_rules.read],
        before_filter=[usher.before_filter],
        admissions={ALLOCATIONS_ROUTE: Allocator(parts, book, writes, shun=usher.shun).answer},
    )


class _TaintRules:
    """Kubernetes serves them from 1.37 on. Until it does, nothing waits for them."""

    def __init__(self, api: Api, catalog: Catalog, *, look_again_s: float) -> None:
        self._watcher = Watcher(api, names.TAINT_RULES, TaintRule, catalog.taint_rules)
        self._look_again_s = look_again_s

    async def read(self, api: Api) -> None:
        await self._watcher.list_once()

    async def follow(self, api: Api) -> None:
        while True:
            with suppress(ApiError):
                await self._watcher.list_once()
                await self._watcher.follow()
            await asyncio.sleep(self._look_again_s)
