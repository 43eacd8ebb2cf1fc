"""The leader's loops, when the writes for one object hang or are refused."""

import asyncio
import json
from dataclasses import replace

import msgspec
import pytest
from aiohttp import web

from kube.api import ApiError
from kube.events import EventWriter
from placement.ledger.feed import Feed
from placement.ledger.ledger import Ledger
from placement.state.quota import Quota
from protocol import keys
from protocol.quota import ResourceQuota
from scheduler.binder.attempt import Attempt
from scheduler.binder.writer import PodWriter
from scheduler.features.preemption.feature import LowerPriority, Preemption
from scheduler.features.resize.resizer import Resizer
from scheduler.line.evictor import Evictor
from scheduler.line.planner import Planner
from scheduler.line.turns import Turns
from scheduler.line.waiting import WaitingLine
from scheduler.service.listeners import LivenessListener
from scheduler.service.liveness import Liveness
from scheduler.service.quotas import QuotaStatusWriter
from scheduler.service.service import SchedulerService
from scheduler.settings import Timings
from tests.builders import ALLOCATED, REGISTER, as_node, as_pod, card, node, share
from tests.unit.ledgers import SETTINGS
from tests.unit.wire import by_path, count, refusal, running, until

NEVER_S = 3600
QUICK = Timings(retry_s=0.005, settle_s=0, slow_plan_s=0.005)
REMEDIES = [Preemption(LowerPriority(lambda: 0, bearable_wait_s=60))]
WEBHOOK_IS_DOWN = {"code": 500, "message": 'Internal error occurred: failed calling webhook "policy": refused'}


class Site:
    """One node, with a card for each of the namespaces `stuck` and `other`."""

    def __init__(self):
        self.settings = replace(SETTINGS, timings=QUICK, resize_namespaces=frozenset("*"))
        self.line, self.events = WaitingLine(), EventWriter(None, component="")
        self.ledger = Ledger(clock=lambda: 1.0)
        self.feed = Feed(self.settings, self.ledger, lists_occupants=True)
        self.feed.put_node(as_node(node(*(card(name, slicewise={"version": 1}) for name in ("stuck", "other")))))

    def run(self, namespace, mib, annotations=None):
        annotations = {ALLOCATED: f"{namespace},NVIDIA,{mib},0:;", **(annotations or {})}
        self.feed.put_pod(pod_in(namespace, share(mib, name="low", nodeName="n1", annotations=annotations), "Running"))

    def nominate(self, namespace):
        victim = {"namespace": namespace, "name": "low", "uid": f"{namespace}-low"}
        record = {"version": 1, "node": "n1", "loads": {namespace: [1, 20000, 0, 0]}, "victims": [victim]}
        urgent = pod_in(namespace, share(20000, priority=9, annotations={keys.NOMINATION: json.dumps(record)}))
        self.run(namespace, 20000)
        self.feed.put_pod(urgent)
        return urgent

    def evictor(self):
        return Evictor(self.line, self.ledger, self.feed.nominations, REMEDIES, self.events, QUICK)

    def resizer(self):
        resizer = Resizer(self.settings, self.ledger, self.events)
        self.feed.subscribe(resizer)
        return resizer

    def set_quota(self, namespace):
        metadata = {"name": "q", "namespace": namespace, "uid": namespace}
        raw = {"metadata": metadata, "spec": {"hard": {"limits.nvidia.com/gpumem": "1000"}}}
        self.feed.quotas.put(msgspec.convert(raw, ResourceQuota))


def pod_in(namespace, raw, phase="Pending", version="1"):
    raw["metadata"] |= {"namespace": namespace, "uid": f"{namespace}-{raw['metadata']['name']}"}
    raw["metadata"]["resourceVersion"] = version
    return as_pod(raw, phase=phase)


def handshakes(site, api):
    liveness = Liveness(clock=lambda: 0.0, write_spacing_s=0.001)
    feed = Feed(SETTINGS, site.ledger, is_alive=liveness.observe)
    for name in ("other", "stuck"):  # The newest is asked first.
        feed.put_node(as_node(node(card(), name=name)))
    return liveness.run(api)


def quota_statuses(site, api):
    writer = QuotaStatusWriter(site.feed.quotas, interval_s=0.005)
    for namespace in ("stuck", "other"):
        site.set_quota(namespace)
    return writer.run(api)


def resizes(site, api):
    resizer = site.resizer()
    for namespace in ("stuck", "other"):
        site.run(namespace, 1000, {keys.RESIZE: "gpumem=2000"})
    return resizer.run(api)


def evictions(site, api):
    for namespace in ("stuck", "other"):
        site.nominate(namespace)
    return site.evictor().run(api)


def plans(site, api):
    for namespace in ("stuck", "other"):
        site.run(namespace, 20000)
    for namespace, name in (("stuck", "first"), ("stuck", "second"), ("other", "p")):
        own_card = {"nvidia.com/use-gpuuuid": namespace}
        urgent = pod_in(namespace, share(20000, name=name, priority=9, annotations=own_card))
        site.line.join(site.line.job_of(urgent, SETTINGS.fitter_for(urgent), ["n1"]))
    return Planner(site.line, site.ledger, REMEDIES, site.evictor(), site.events, QUICK).run(api)


def wake_ups(site, api):
    for namespace in ("stuck", "other"):
        waiting = pod_in(namespace, share(1000))
        site.line.join(site.line.job_of(waiting, SETTINGS.fitter_for(waiting)))
    site.line.room_on("n1")
    return Turns(site.line, site.ledger, QUICK, scheduler_name=None).run(api)


@pytest.mark.parametrize("duty", [handshakes, quota_statuses, resizes, evictions, plans, wake_ups])
def test_a_write_that_hangs_holds_up_no_other(run, duty):
    async def work(api, requests):
        async with running(duty(Site(), api)):
            await until(lambda: count(requests, "stuck") and count(requests, "other"))

    assert count(run(by_path(stuck=None), work, timeout_s=NEVER_S), "stuck") == 1


@pytest.mark.parametrize("duty", [quota_statuses, resizes, wake_ups])
def test_a_lasting_refusal_is_not_tried_again_and_a_passing_one_is(run, duty):
    async def work(api, requests):
        async with running(duty(Site(), api)):
            await until(lambda: count(requests, "other") >= 4)

    assert count(run(by_path(stuck=403, other=503), work), "stuck") == 1


def test_a_replica_that_does_not_lead_keeps_nothing_of_the_namespaces_that_come_and_go(run):
    async def work(api, requests):
        service = SchedulerService(replace(SETTINGS, timings=QUICK), api)
        service.ledger.quotas.set_quota(Quota("short-lived", "q", {"nvidia.com/gpumem": 1000}))
        service.ledger.quotas.set_quota(Quota("short-lived", "q", {}))
        async with running(service):
            await until(lambda: "short-lived" not in repr((vars(service._quota_status), vars(service._line))))

    run(by_path(api=None), work)


def test_a_node_that_never_had_devices_is_not_asked_once_it_is_gone():
    liveness = Liveness(clock=lambda: 0.0)
    feed = Feed(SETTINGS, Ledger(clock=lambda: 0.0), is_alive=liveness.observe)
    feed.subscribe(LivenessListener(SETTINGS.families, liveness))
    feed.put_node(as_node(node(annotations={REGISTER: "[]"})))
    feed.drop_node("n1")
    assert liveness.next_write() is None


@pytest.mark.parametrize(
    ("failure", "is_held"),
    [
        pytest.param(WEBHOOK_IS_DOWN, False, id="not if no answer can have landed"),
        pytest.param({"code": 504}, True, id="only if one may have"),
    ],
)
def test_the_growth_of_a_resize_is_held_between_tries(run, caplog, failure, is_held):
    async def answer(request):
        return web.json_response(failure, status=failure["code"])

    async def work(api, requests):
        site = Site()
        site.settings = replace(site.settings, timings=Timings(retry_s=NEVER_S))
        resizer = site.resizer()
        site.run("stuck", 1000, {keys.RESIZE: "gpumem=2000"})
        async with running(resizer.run(api)):
            await until(lambda: "cannot answer the resize" in caplog.text)
        assert bool(site.ledger.all_holds()) == is_held

    run(answer, work)


def test_an_eviction_that_is_put_off_waits_for_its_next_try(run):
    async def work(api, requests):
        site = Site()  # Its ledger's clock stands still, while the quota's failures count the rounds.
        site.nominate("stuck")
        site.set_quota("other")
        async with running(site.evictor().run(api), QuotaStatusWriter(site.feed.quotas, interval_s=0.005).run(api)):
            await until(lambda: count(requests, "other") >= 4)

    assert count(run(by_path(stuck=429, other=503), work), "stuck") == 1


def test_room_is_released_although_neither_its_victim_nor_its_record_can_be_removed(run):
    site = Site()
    urgent = site.nominate("stuck")

    async def answer(request):
        return web.Response(body=msgspec.json.encode(urgent)) if request.method == "GET" else refusal(403)

    async def work(api, requests):
        async with running(site.evictor().run(api)):
            for _ in range(3):
                assert site.ledger.all_holds()
                await until(lambda: not site.ledger.all_holds())
                site.feed.put_pod(urgent)

    assert [request.method for request in run(answer, work)] == ["POST", "GET", "PATCH"]


@pytest.mark.parametrize(
    ("seen", "has_landed"),
    [
        pytest.param(pod_in("ns", share(1000, nodeName="n1"), version="2"), True, id="bound"),
        pytest.param(pod_in("ns", share(1000), version="2"), False, id="changed"),
        pytest.param(pod_in("ns", share(1000), "Failed", version="2"), False, id="gone"),
    ],
)
def test_the_watch_settles_a_binding_that_the_api_server_will_not(run, caplog, seen, has_landed):
    async def work(api, requests):
        site, sent = Site(), pod_in("ns", share(1000))
        writer = PodWriter(api, must_lead=lambda: None, settle_retry_s=NEVER_S)
        site.feed.subscribe(writer)
        binding = asyncio.create_task(writer.create_binding(sent, "n1", {}, Attempt()))
        await until(lambda: "cannot tell yet" in caplog.text)
        site.feed.put_pod(sent)
        await asyncio.sleep(0)
        assert not binding.done()
        site.feed.put_pod(seen)
        await until(binding.done)
        assert isinstance(binding.exception(), ApiError) != has_landed

    run(by_path(pods=504), work)
