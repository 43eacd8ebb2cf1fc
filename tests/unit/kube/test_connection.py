"""Requests and watches, at the wire, against a server that is busy, curt or silent as no real one is on demand."""

import asyncio
import json
import socket

import pytest
from aiohttp import web

from kube import lease
from kube.api import ApiError, SilenceError
from kube.watch import Mirror, Pace, Watcher
from protocol.objects import Object, Pod
from scheduler.service.service import SchedulerService
from scheduler.settings import Election, SchedulerSettings, Timings
from tests.unit.wire import PLAIN_SLEEP, refusal, running, until

PODS = "/api/v1/pods"
QUICK = Pace(watch_s=60, shortest_watch_s=60, first_retry_s=0.001, longest_retry_s=0.01)
IMPATIENT = Pace(watch_s=0, grace_s=0.3, first_retry_s=0.001, longest_retry_s=0.01)


def item(name, version="1", **fields):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": version}, **fields}


def page(*items, version="1", then=""):
    return web.json_response({"metadata": {"resourceVersion": version, "continue": then}, "items": list(items)})


def event(kind, content):
    return json.dumps({"type": kind, "object": content}).encode() + b"\n"


async def stream(request, *events):
    """Falls silent after the events."""
    response = web.StreamResponse()
    await response.prepare(request)
    for line in events:
        await response.write(line)
    await asyncio.Future()


def in_turn(*answers):
    """After the last one, watches stay open."""
    remaining = list(answers)

    async def answer(request):
        return remaining.pop(0) if remaining else await stream(request)

    return answer


@pytest.fixture
def waits(monkeypatch):
    """What we would have slept, without the wait."""
    asked = []

    async def sleep(seconds):
        if seconds:
            asked.append(seconds)
        await PLAIN_SLEEP(0)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    return asked


@pytest.mark.parametrize(
    ("method", "refusals", "least_waits", "status"),
    [
        pytest.param("GET", [(429, 8), (429, 8)], [8, 8], None, id="a read waits as long as it is told"),
        pytest.param("GET", [(429,)], [1], None, id="or a second"),
        pytest.param("GET", [(429, "Fri, 1 Jan 2027 00:00:00 GMT")], [1], None, id="also for a date"),
        pytest.param("GET", [(503, 2)], [2], None, id="also for a server that is stopping"),
        pytest.param("GET", [(503,)], [], 503, id="but not for one that is down"),
        pytest.param("GET", [(429, 1)] * 11, [1] * 10, 429, id="ten times at most"),
        pytest.param("POST", [(429, 1)], [1], None, id="a write that had no effect is sent again"),
        pytest.param("POST", [(429, 11)], [], 429, id="unless that would pass its timeout"),
        pytest.param("POST", [(429,)], [], 429, id="a disruption budget's refusal is final"),
        pytest.param("POST", [(500, 1)], [], 500, id="a write that may have landed is not repeated"),
    ],
)
def test_a_busy_server(run, waits, method, refusals, least_waits, status):
    statuses = []

    async def work(api, _):
        try:
            await (api.get(PODS, dict) if method == "GET" else api.create(PODS, {}))
        except ApiError as error:
            statuses.append(error.status)

    run(in_turn(*(refusal(*arguments) for arguments in refusals), page()), work)
    assert statuses == ([status] if status else [])
    assert all(least <= wait <= least * 1.2 for least, wait in zip(least_waits, waits, strict=True))


@pytest.mark.parametrize(
    ("status", "tokens"),
    [(500, ["", "2", "2"]), (504, ["", "2", "2"]), (429, ["", "2", "2"]), (410, ["", "2", "", "2"])],
)
def test_a_failed_page_is_asked_for_again_and_only_an_expired_list_starts_over(run, waits, status, tokens):
    failures = [refusal(status)]

    async def answer(request):
        if "watch" in request.query:
            return await stream(request)
        if "continue" not in request.query:
            return page(item("a"), then="2")
        return failures.pop() if failures else page(item("b"))

    async def work(api, requests):
        mirror = Mirror()
        async with running(watcher := Watcher(api, PODS, Object, mirror, pace=QUICK)):
            await watcher.listed.wait()
        assert set(mirror.items) == {"a", "b"}
        assert [seen.query.get("continue", "") for seen in requests if "watch" not in seen.query] == tokens

    run(answer, work)


@pytest.mark.parametrize("body", [b"", event("BOOKMARK", item("", "2"))], ids=["empty", "with a bookmark"])
def test_watches_that_end_at_once_are_failures_and_back_off_with_jitter(run, waits, body):
    async def work(api, requests):
        async with running(watcher := Watcher(api, PODS, Object, Mirror(), pace=Pace(shortest_watch_s=60))):
            await until(lambda: len(requests) == 14)
            assert watcher.failing_s > 0

    run(in_turn(page(), *(web.Response(body=body) for _ in range(12))), work)
    limits = [0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30, 30, 30]
    assert all(limit / 2 <= wait <= limit for limit, wait in zip(limits, waits, strict=True))
    assert len(set(waits[-4:])) == 4


def test_a_watch_that_ends_at_once_does_not_count_as_having_been_in_step(run, clock):
    async def answer(request):
        if "watch" not in request.query:
            return page()
        clock.now += 10
        return web.Response()

    async def work(api, _):
        async with running(watcher := Watcher(api, PODS, Object, Mirror(), pace=QUICK, clock=clock)):
            await until(lambda: watcher.behind_s > 50 and "at once" in watcher.problem)

    run(answer, work)


def test_a_watch_obeys_retry_after_and_a_change_ends_the_back_off(run, waits):
    async def work(api, requests):
        async with running(Watcher(api, PODS, Object, Mirror())):
            await until(lambda: len(requests) == 6)

    change = web.Response(body=event("ADDED", item("a", "2")))
    run(in_turn(page(), refusal(429, 8), refusal(503), change, refusal(503)), work)
    assert (waits[0] > 8, waits[1] > 0.2, waits[-1] <= 0.2) == (True, True, True)


@pytest.mark.parametrize(
    ("fields", "versions"),
    [
        pytest.param("spec.nodeName=n1", [None, "7", "7", None], id="a node's pods, until the cache is too old"),
        pytest.param("", [None] * 4, id="all pods come in pages"),
    ],
)
def test_only_a_list_after_an_expired_watch_may_come_from_the_servers_cache(run, waits, fields, versions):
    async def work(api, requests):
        async with running(Watcher(api, PODS, Object, Mirror(), fields=fields)):
            await until(lambda: len(requests) == 6)

    requests = run(in_turn(page(version="7"), refusal(410), refusal(503), refusal(504), page()), work)
    lists = [seen.query for seen in requests if "watch" not in seen.query]
    assert [query.get("resourceVersion") for query in lists] == versions
    assert all(("limit" in query) != (query.get("resourceVersionMatch") == "NotOlderThan") for query in lists)


def garbled(name, version="1", **spec):
    return item(name, version, spec={"priority": "high", **spec})


def test_an_object_that_does_not_decode_stops_neither_the_list_nor_the_watch(run, caplog):
    changes = [
        event("MODIFIED", garbled("kept", "2")),
        event("DELETED", garbled("deleted", "3")),
        event("ADDED", garbled("new", "4")),
    ]
    lists = page(item("kept"), garbled("bad"), item("deleted")), page(garbled("kept", "2"), item("bad", "5"))

    async def work(api, requests):
        mirror = Mirror()
        async with running(watcher := Watcher(api, PODS, Pod, mirror, pace=QUICK)):
            await until(lambda: len(requests) == 3)
            assert (set(mirror.items), requests[2].query["resourceVersion"]) == ({"kept"}, "4")
            answers.append(lists[1])
            await watcher.list_anew()
        assert {uid: pod.metadata.resource_version for uid, pod in mirror.items.items()} == {"kept": "1", "bad": "5"}

    async def answer(request):
        return answers.pop(0) if answers else await stream(request)

    answers = [lists[0], web.Response(body=b"".join(changes))]
    run(answer, work)
    assert "skipped /api/v1/pods bad, which cannot be read: Expected `int`, got `str`" in caplog.text


def test_a_bound_pod_that_does_not_decode_is_skipped_only_if_its_node_can_be_closed(run):
    async def answer(_):
        return page(garbled("bad", nodeName="n1"), item("good"))

    async def work(api, _):
        with pytest.raises(ApiError, match="pod bad may hold devices of node n1, but cannot be read"):
            await Watcher(api, PODS, Pod, Mirror()).list_once()
        mirror, unreadable = Mirror(), []
        await Watcher(api, PODS, Pod, mirror, on_unreadable=unreadable.append).list_once()
        assert (set(mirror.items), [(pod.uid, pod.node_name) for pod in unreadable]) == ({"good"}, [("bad", "n1")])

    run(answer, work)


def test_a_watcher_that_a_bound_pod_has_stopped_is_behind_until_that_pod_is_gone(run):
    listed = [item("p")]

    async def answer(request):
        if "watch" not in request.query:
            return page(*listed)
        if not listed:
            return await stream(request)
        listed[0] = garbled("p", "2", nodeName="n1")
        return await stream(request, event("MODIFIED", listed[0]))

    async def work(api, _):
        mirror = Mirror()
        async with running(watcher := Watcher(api, PODS, Pod, mirror, pace=QUICK)):
            await until(lambda: "cannot be read" in watcher.problem and watcher.behind_s > 0)
            listed.clear()
            await until(lambda: not mirror.items and watcher.behind_s == 0)

    run(answer, work)


def test_one_silent_watch_moves_all_watches_to_new_connections(run):
    async def answer(request):
        return await stream(request) if "watch" in request.query else page()

    async def work(api, requests):
        def watches_of_pods():
            return [seen for seen in requests if seen.path == PODS and "watch" in seen.query]

        async with running(Watcher(api, PODS, Object, Mirror(), pace=QUICK)):
            await until(watches_of_pods)
            await asyncio.gather(*(api.get("/idle", dict) for _ in range(3)))
            old_peers = {seen.peer for seen in requests}
            with pytest.raises(SilenceError, match=r"no answer in 0\.1 s"):
                async for _ in api.lines("/leases", {"watch": "true"}, timeout_s=0.1):
                    pass
            await until(lambda: len(watches_of_pods()) == 2)
        assert watches_of_pods()[1].peer not in old_peers

    run(answer, work)


def test_after_a_timeout_no_idle_connection_is_used_again(run):
    async def answer(request):
        return await stream(request) if request.path == "/silent" else page()

    async def work(api, _):
        await asyncio.gather(api.get(PODS, dict), api.get(PODS, dict))
        with pytest.raises(SilenceError):
            await api.get("/silent", dict)
        await api.get(PODS, dict)

    *before, last = run(answer, work, timeout_s=0.5)
    assert last.peer not in {seen.peer for seen in before}


def test_connections_have_tcp_keep_alive(run):
    async def work(api, _):
        lines = api.lines(PODS, {}, timeout_s=10)
        await anext(lines)
        [response] = api._streams
        connection = response.connection.transport.get_extra_info("socket")
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 15
        await lines.aclose()

    run(stream, work)


def lease_of(holder, version):
    return item("lease", version, spec={"holderIdentity": f"{holder}_uuid", "leaseDurationSeconds": 600})


def test_a_change_of_holder_that_a_silent_watch_hid_is_seen_on_the_next(run):
    watches = [[], [event("MODIFIED", lease_of("b", "2"))]]

    async def answer(request):
        if "watch" not in request.query:
            return page(lease_of("a", "1"))
        return await stream(request, *(watches.pop(0) if watches else ()))

    async def work(api, _):
        leadership = lease.Leadership(api, namespace="n", name="lease", identity="a", pace=IMPATIENT)
        async with running(leadership.watcher):
            assert await leadership.next_after(0) == 1
            await until(lambda: not leadership.is_ours)
            assert leadership.term == 0

    run(answer, work)


@pytest.mark.parametrize(("holder", "gives_up"), [("a", True), ("b", False)])
def test_a_leader_that_cannot_take_over_gives_up_the_lease_until_it_can(run, holder, gives_up):
    broken = {"/api/v1/nodes"}

    async def answer(request):
        if request.path in broken:
            return refusal(503)
        if "watch" in request.query:
            return await stream(request)
        return page(lease_of(holder, "1")) if request.path.endswith("leases") else page()

    async def work(api, requests):
        settings = SchedulerSettings({}, election=Election("n", "lease", "a"), timings=Timings(stale_after_s=0))
        replica = SchedulerService(settings, api, pace=QUICK)
        async with running(replica):
            await until(lambda: any(seen.path.endswith("leases") and "watch" in seen.query for seen in requests))
            await until(lambda: "503" in replica.why_not_ready())
            assert ("the Lease is ours" in replica.why_give_up_the_lease()) == gives_up
            broken.clear()
            await until(lambda: not replica.why_not_starting())

    run(answer, work)
