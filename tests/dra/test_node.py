"""The agent's own checks, with the test in the kubelet's place."""

import asyncio
import json
import signal
import time
from contextlib import aclosing

from deviceplugin import dra_pb2 as pb
from deviceplugin.dra import api
from lab.release import NAME
from protocol.dra.booking import Granted, booking_config
from tests.builders import share
from tests.claims import asking
from tests.cluster import eventually

WEBHOOKS = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{NAME}-webhook"


def own_node(site):
    """Returns its layout file and its plugin's socket."""
    layout = site.plane.folder / f"{site.space.name}.yaml"
    layout.write_text("cards: [{model: A30}]")
    site.start_node("own", str(layout), make_way_s=0.2)
    return layout, next(site.folder_of("own").glob("state/dra-*.sock"))


def call(method, socket, raw_claim):
    asked = pb.Claim(**{key: raw_claim["metadata"][key] for key in ("namespace", "name", "uid")})
    return asyncio.run(method.call(socket, pb.Claims(claims=[asked]), timeout_s=10)).claims[asked.uid].error


def allocated_without_us(site, name, memory_mib=None):
    """As while somebody has taken our webhook away."""
    raw_claim = site.claim(name, asking(memory="1Gi"))
    grants = (Granted("gpu", site.cards("own")[0], memory_mib, 0),) if memory_mib else ()
    config = json.loads(json.dumps([booking_config(raw_claim["metadata"]["uid"], grants)])) if grants else []
    drafted = site.drafted(raw_claim, "own", config=config)
    drafted["status"]["reservedFor"] = [{"apiGroup": "example.com", "resource": "jobs", "name": name, "uid": name}]
    entries = site.plane.client.get(WEBHOOKS)["webhooks"]
    site.plane.client.patch(WEBHOOKS, {"webhooks": [each for each in entries if "allocations" not in each["name"]]})
    try:
        eventually(lambda: _configs(site.write(drafted, query="?dryRun=All")) == config)
        return site.write(drafted)
    finally:
        site.plane.client.patch(WEBHOOKS, {"webhooks": entries})
        probe = site.drafted(site.claim(f"{name}-probe", asking(memory="1Ti")), "own")
        eventually(lambda: site.space.refusal(lambda: site.write(probe, query="?dryRun=All")))


def _configs(raw_claim):
    return raw_claim["status"]["allocation"]["devices"].get("config", [])


def test_it_prepares_nothing_without_a_booking_or_beyond_the_card_and_counts_a_claim_until_it_is_unprepared(site):
    _, socket = own_node(site)
    assert "was allocated without our webhook" in call(api.PREPARE, socket, allocated_without_us(site, "bare"))
    first, second = (allocated_without_us(site, name, 15000) for name in ("first", "second"))
    assert [call(api.PREPARE, socket, first) for _ in range(2)] == ["", ""]
    (spec,) = site.folder_of("own").glob("cdi/*claim*.json")
    assert "CUDA_DEVICE_MEMORY_LIMIT_0=15000m" in json.loads(spec.read_text())["devices"][0]["containerEdits"]["env"]

    site.api.delete(f"{site.claims}/first")  # As after a forced delete of its pod.
    assert "it would over-commit" in call(api.PREPARE, socket, second)
    assert [call(api.UNPREPARE, socket, first) for _ in range(2)] == ["", ""]
    assert not spec.exists()
    assert "replaced by another" in call(api.PREPARE, socket, {"metadata": {**second["metadata"], "uid": "older"}})
    assert call(api.PREPARE, socket, second) == ""


def test_a_pod_gets_the_room_of_a_claim_that_was_deleted_by_force_while_the_agent_hung(site):
    site.start_node("own", "1xA30", make_way_s=5)
    site.run("old", asking(memory="15Gi"), on="own")
    agent = site.plane.processes[site.plugins["own"]]
    agent.send_signal(signal.SIGSTOP)
    try:
        site.space.delete("old")
        site.submit(share(15000, name="new"), on="own")
        site.space.bound("new")
        time.sleep(3)  # The stand-in gives up on unpreparing, and admits the pod.
    finally:
        agent.send_signal(signal.SIGCONT)
    site.space.running("new", within_s=15)


def test_the_kubelet_is_told_when_a_card_fails(site):
    layout, socket = own_node(site)

    async def healths():
        seen = []
        async with asyncio.timeout(20), aclosing(api.WATCH_HEALTH[-1].stream(socket, pb.Nothing())) as reports:
            async for report in reports:
                seen.append({(each.device.pool_name, each.health, each.message) for each in report.devices})
                layout.write_text("cards: [{model: A30, fault: fell off the bus}]")
                if seen[-1] != seen[0]:
                    break
        return seen[0], seen[-1]

    name = site.nodes["own"]
    assert asyncio.run(healths()) == ({(name, pb.HEALTHY, "")}, {(name, pb.UNHEALTHY, "fell off the bus")})
