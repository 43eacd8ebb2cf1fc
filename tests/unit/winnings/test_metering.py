import asyncio
from datetime import datetime
from types import SimpleNamespace

import msgspec
import pytest

from kube.api import ApiError
from placement.ledger.feed import Feed
from placement.ledger.ledger import Ledger
from placement.steps import run_to_end
from protocol.codecs.usage import OTHERS, Figures, Payer, encode_period, stored_rows
from protocol.moments import DAY_S, span_of
from protocol.objects import Node
from scheduler.features.usage.meter import Meter
from scheduler.features.usage.recorder import Recorder
from scheduler.features.usage.tenants import Tenants
from slicewise.billing.bill import make_bill
from slicewise.billing.stored import read_stored
from slicewise.config.prices import Prices
from tests.builders import card, node
from tests.unit.ledgers import SETTINGS
from tests.unit.winnings.test_emptying import bound

START_S = datetime.fromisoformat("2026-01-30T12:00:00Z").timestamp()


class ConfigMaps:
    """Months pass here in a moment. The integration tests have the real API server."""

    def __init__(self):
        self.items, self.loses_answers = {}, False

    async def find(self, path, record):
        stored = self.items.get(path.rpartition("/")[2])
        return stored and msgspec.convert(stored, record)

    get = find

    async def create(self, path, body):
        self.items[body["metadata"]["name"]] = {"data": dict(body["data"])}

    async def patch(self, path, body, record):
        stored = self.items[path.rpartition("/")[2]]
        stored["data"] = {key: text for key, text in (stored["data"] | body["data"]).items() if text is not None}
        if self.loses_answers:
            raise ApiError("no answer")
        return await self.find(path, record)


class Site:
    def __init__(self):
        self.api, self.now_s, self.ledger = ConfigMaps(), START_S, Ledger(clock=lambda: 0.0)
        self.feed = Feed(SETTINGS, self.ledger)
        self.tenants = Tenants(SimpleNamespace(settings=SETTINGS, ledger=self.ledger))
        self.feed.subscribe(self.tenants)
        self.feed.put_node(msgspec.convert(node(card("a")), Node))
        self.lead()

    def lead(self):
        self.meter = Meter(self.ledger, self.tenants, now_s=self.now_s)
        run_to_end(self.meter.starting())
        self.recorder = Recorder(self.api, "own", self.meter)

    def after(self, hours, *, records=True):
        run_to_end(self.meter.updating(self.now_s))
        self.now_s += 3600 * hours
        if records:
            asyncio.run(self.recorder.record(self.now_s))

    def bill(self, start_s=0, end_s=2**33):
        usage = asyncio.run(read_stored(self.api, "own")).between(start_s, end_s)
        return make_bill(usage, ["namespace"], Prices({"*": 2}))

    def hours(self, *span):
        return pytest.approx(sum(row["gpuHours"] for row in self.bill(*span)["rows"]), abs=1e-4)


def test_a_pod_counts_from_its_start_to_its_end_and_all_adds_up_to_the_cards():
    site = Site()
    site.after(1, records=False)
    site.feed.put_pod(bound("p", "n1", "a", 6000))
    site.after(2, records=False)
    site.feed.drop_pod("uid-p")
    site.after(1)
    bill = site.bill()
    [row] = bill["rows"]
    assert (row["gpuHours"], row["gpuCost"], row["gpuCostIdle"]) == (0.5, 1, 7)
    assert bill["idle"] == {"gpuHours": 3.5, "gpuCost": 7}


def test_the_greater_of_booked_and_used_is_billed_and_no_card_twice():
    site, busy = Site(), {"slicewise.io/activity": '{"version":1,"at":1,"usedMilli":500}'}
    site.feed.put_pod(bound("p", "n1", "a", 6000, annotations=busy))
    site.after(1)
    assert (site.hours(), site.bill()["rows"][0]["gpuEfficiency"]) == (0.5, 2)
    site.feed.put_pod(bound("q", "n1", "a", 18000))
    site.after(1)
    assert site.hours() == 1.5


def test_a_write_that_landed_unanswered_is_not_counted_again():
    site = Site()
    site.feed.put_pod(bound("p", "n1", "a", 24000))
    site.api.loses_answers = True
    for _ in range(3):
        site.after(1)
    site.api.loses_answers = False
    site.after(1)
    assert (site.hours(), site.bill()["gaps"]) == (4, [])


def test_a_successor_fills_a_gap_of_days_from_the_pods_that_run():
    site = Site()
    site.feed.put_pod(bound("p", "n1", "a", 12000))
    site.after(1)
    site.now_s += 3 * DAY_S
    site.lead()
    site.after(1)
    assert (site.hours(), site.hours(*span_of("2026-01-31")), site.bill()["gaps"][0]["seconds"]) == (37, 12, 3 * DAY_S)


def test_old_days_become_months_and_a_damaged_part_is_left_alone():
    site, damaged = Site(), {"data": {"version": "1", "2025-12": "[[broken"}}
    site.api.items["slicewise-usage-1"] = {"data": dict(damaged["data"])}
    site.feed.put_pod(bound("p", "n1", "a", 24000))
    for _ in range(70):
        site.after(24)
    periods = site.api.items["slicewise-usage-2"]["data"].keys()
    assert ("2026-01" in periods, "2026-01-31" in periods, "2026-02-01" in periods) == (True, False, True)
    assert (site.hours(), site.hours(*span_of("2026-01")), site.hours(*span_of("2026-02"))) == (70 * 24, 36, 28 * 24)
    assert site.api.items["slicewise-usage-1"] == damaged
    assert "widened" in site.bill(*span_of("2026-01-31"))["notes"][-1]


def test_totals_of_a_later_release_are_not_touched():
    site = Site()
    site.api.items["slicewise-usage"] = {"data": {"version": "2"}}
    site.after(1)
    assert site.api.items == {"slicewise-usage": {"data": {"version": "2"}}}


def test_too_many_rows_are_joined_and_no_hour_is_lost():
    totals = {Payer(f"team-{number}", "q", "T4"): Figures(number) for number in range(20000)}
    rows = dict(stored_rows(totals))
    assert (sum(each.billed for each in rows.values()), Payer(OTHERS, "", "T4") in rows) == (sum(range(20000)), True)
    assert len(encode_period("2026-01", totals)["2026-01"]) <= 300_000
