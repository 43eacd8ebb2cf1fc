"""The parts with which loops keep one object's trouble from the others."""

import asyncio

import pytest
from aiohttp import web

from kube._backoff import Backoff
from kube._errands import Errands
from kube._survive import keep_running
from kube.api import ApiError, namespaced_path
from kube.events import EventWriter
from kube.fence import fence
from kube.watch import Mirror, Watcher
from protocol.objects import Metadata, Object
from tests.builders import as_pod, pod
from tests.unit.wire import by_path, count, refusal, running, until

NEVER_S = 3600


def error_of(status, retry_after_s=None):
    error = ApiError("no", status=status)
    error.retry_after_s = retry_after_s
    return error


@pytest.mark.parametrize(
    ("error", "longest_waits"),
    [
        *(pytest.param(error_of(status), [1, 2, 4, 5, 5], id=f"{status} passes") for status in (0, 401, 409, 429, 500)),
        *(pytest.param(error_of(status), [60, 60], id=f"{status} lasts") for status in (400, 403, 404, 413, 422)),
        pytest.param(KeyError(), [60], id="so does a mistake of ours"),
    ],
)
def test_the_wait_depends_on_the_error(error, longest_waits):
    backoff = Backoff(first_s=1, longest_s=5, lasting_s=60)
    for longest_s in longest_waits:
        assert longest_s / 2 <= backoff.after(error) <= longest_s


def test_retry_after_is_added():
    assert 20 < Backoff().after(error_of(429, retry_after_s=20)) <= 21


def test_an_errand_that_failed_rests_until_its_time_is_up_or_its_object_is_gone(clock, caplog):
    async def fail():
        raise KeyError("odd")

    async def work():
        async with Errands(Backoff(lasting_s=60), clock=clock) as errands:

            async def is_tried():
                task = errands.offer("key", fail, lane="", what="do it")
                return task is not None and await task is None

            assert [await is_tried(), await is_tried()] == [True, False]
            clock.now += 60
            assert [await is_tried(), await is_tried()] == [True, False]
            assert caplog.messages == ["cannot do it: 'odd'"]
            errands.keep_only(())
            assert await is_tried()

    asyncio.run(work())


def test_errands_that_hang_fill_only_their_own_lane_and_end_with_the_loop():
    async def work():
        async with Errands() as errands:
            stuck = [errands.offer(key, asyncio.Future, lane="stuck", what="") for key in range(200)]
            assert errands.offer(0, asyncio.Future, lane="stuck", what="") is None
            other = errands.offer("other", lambda: asyncio.sleep(0), lane="other", what="")
            await until(other.done)
        assert all(task.cancelled() for task in stuck)

    asyncio.run(work())


def test_a_loop_that_breaks_is_started_again(caplog):
    outcomes = [KeyError("odd"), KeyError("odd"), None]

    async def loop():
        if error := outcomes.pop(0):
            raise error

    asyncio.run(keep_running(loop, pause_s=0))
    assert (outcomes, len(caplog.records)) == ([], 1)


def test_writes_that_hang_in_one_namespace_leave_connections_for_the_others(run):
    async def work(api, requests):
        async with running(*(api.create(namespaced_path("stuck", "events"), {}) for _ in range(300))):
            await until(lambda: requests)
            async with running(api.create(namespaced_path("other", "events"), {})):
                await until(lambda: count(requests, "other"))

    run(by_path(stuck=None), work, timeout_s=NEVER_S)


def test_a_write_that_never_got_its_turn_is_known_to_have_had_no_effect(run):
    async def work(api, requests):
        writes = [api.create(namespaced_path("stuck", "events"), {}) for _ in range(100)]
        errors = await asyncio.gather(*writes, return_exceptions=True)
        assert (errors[0].may_have_taken_effect, errors[-1].may_have_taken_effect) == (True, False)

    run(by_path(stuck=None), work, timeout_s=0.2)


def test_events_that_hang_hold_up_only_their_namespace(run):
    async def work(api, requests):
        events = EventWriter(api, component="test")
        for number, namespace in enumerate(("stuck", "stuck", "other", "other")):
            events.emit(Metadata("p", namespace, str(number)), "Reason", "message")
        async with running(events):
            await until(lambda: count(requests, "other") == 2)
        assert count(requests, "stuck") == 1

    run(by_path(stuck=None), work, timeout_s=NEVER_S)


@pytest.mark.parametrize("before", [0, 3000], ids=["from before it", "from within it"])
def test_a_flood_of_events_neither_drops_nor_delays_that_of_another_namespace(run, before):
    async def work(api, requests):
        events = EventWriter(api, component="test")
        for number, namespace in enumerate(["flood"] * before + ["other"] + ["flood"] * 3000):
            events.emit(Metadata("p", namespace, str(number)), "Reason", "message")
        async with running(events):
            await until(lambda: len(requests) >= 2)
        assert count(requests[:2], "other") == 1

    run(by_path(), work)


@pytest.mark.parametrize("changes", [True, False], ids=["a pod that keeps changing", "a webhook that answers 409"])
def test_a_fence_is_not_tried_again_after_a_conflict(run, changes):
    versions = iter(range(1, 100))

    async def answer(request):
        metadata = {"uid": "uid-p", "resourceVersion": str(next(versions) if changes else 1)}
        return web.json_response({"metadata": metadata}) if request.method == "GET" else refusal(409)

    async def work(api, requests):
        async with asyncio.timeout(5):
            [outcome] = await asyncio.gather(fence(api, as_pod(pod())), return_exceptions=True)
        assert isinstance(outcome, ApiError) != changes

    assert [request.method for request in run(answer, work)] == ["GET", "PATCH", "GET"]


def test_a_sink_that_breaks_on_a_deletion_does_not_stop_the_watcher(run):
    class Brittle(Mirror):
        def drop(self, uid):
            if uid == "odd":
                raise KeyError(uid)
            super().drop(uid)

    async def answer(request):
        return web.json_response({"metadata": {}, "items": []})

    async def work(api, requests):
        await Watcher(api, "/things", Object, sink).list_once()

    sink = Brittle()
    sink.items = dict.fromkeys(("odd", "plain"))
    run(answer, work)
    assert sink.items.keys() == {"odd"}
