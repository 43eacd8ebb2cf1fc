"""The DRA objects that the tools read, if our driver has published any."""

from contextlib import suppress
from typing import Any

from kube.api import Api, ApiError
from kube.watch import Pace, Watcher
from placement.ledger.claims import ClaimBook
from protocol.dra import names
from protocol.dra.objects import ClaimTemplate, DeviceClass, ResourceClaim, ResourceSlice, TaintRule
from protocol.objects import Record


class _Listing(Record):
    items: list[Record] | None = None


async def has_our_slices(api: Api) -> bool:
    """Not as far as we know, if we may not list them."""
    with suppress(ApiError):
        return bool(
            (await api.get(names.SLICES, _Listing, query={"fieldSelector": names.OUR_SLICES, "limit": "1"})).items
        )
    return False


async def load_claims(api: Api, book: ClaimBook, pace: Pace, *, only_namespace: str = "") -> list[Watcher[Any]]:
    """Raises ApiError. With `only_namespace` it takes what it may read."""
    shelf, catalog = book.state.shelf, book.state.catalog
    scope = f"{names.GROUP}/namespaces/{only_namespace}" if only_namespace else names.GROUP
    taint_rules = Watcher(api, names.TAINT_RULES, TaintRule, catalog.taint_rules, pace=pace)
    watchers: list[Watcher[Any]] = [
        Watcher(api, names.CLASSES, DeviceClass, shelf.classes, pace=pace),
        Watcher(api, names.SLICES, ResourceSlice, catalog, fields=names.OUR_SLICES, pace=pace),
        Watcher(api, f"{scope}/resourceclaimtemplates", ClaimTemplate, shelf.templates, pace=pace),
        Watcher(api, f"{scope}/resourceclaims", ResourceClaim, book, pace=pace),
        taint_rules,
    ]
    listed = []
    for watcher in watchers:
        try:
            await watcher.list_once()
        except ApiError as error:
            is_spared = error.status == 403 and (only_namespace or watcher is taint_rules)
            if error.status != 404 and not is_spared:
                raise
        else:
            listed.append(watcher)
    return listed
