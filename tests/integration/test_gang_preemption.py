"""Gangs that evict, and gangs that are evicted."""

import pytest

from lab._priorities import add_priority_class
from tests.builders import container, gang_of, member, pod
from tests.cluster import eventually

URGENT = {"priorityClassName": "urgent-gang"}


@pytest.fixture(scope="module", autouse=True)
def urgent_class(plane):
    add_priority_class(plane.client, "urgent-gang", 9)


def run_singles(gangs, count):
    gangs.submit(*(pod(container(gpu=1), name=f"low-{number}") for number in range(count)))
    gangs.running("low", count)


def test_a_gang_uses_a_free_node_and_one_victim_of_many(rig, gangs):
    rig.start_nodes("6xT4")
    run_singles(gangs, 6)
    rig.start_nodes("1xT4")
    gangs.submit(*gang_of("g", 2, **URGENT))
    gangs.running("g", 2)
    assert len(gangs.pods("low")) == 5


def test_nobody_is_evicted_for_a_gang_that_would_still_not_fit_or_has_a_member_of_no_priority(rig, gangs):
    rig.start_nodes("2xT4")
    run_singles(gangs, 2)
    gangs.submit(*gang_of("large", 3, **URGENT), member("mixed", 0, 2, **URGENT), member("mixed", 1, 2))
    gangs.waits("large", "gang large waits: 0 of 3 fit")
    gangs.waits("mixed", "gang mixed waits: 0 of 2 fit")
    assert len(gangs.pods("low")) == 2


def test_a_victim_gang_goes_whole_after_its_spare_member(rig, gangs):
    rig.start_nodes("2xT4", "2xT4")
    gangs.submit(*(member("v", rank, 3) for rank in range(4)))
    gangs.running("v", 4)
    gangs.submit(pod(container(gpu=1), name="first", **URGENT))
    gangs.running("first", 1)
    assert len(gangs.pods("v")) == 3
    gangs.submit(pod(container(gpu=1), name="second", **URGENT))
    gangs.running("second", 1)
    eventually(lambda: not gangs.pods("v"))


def test_a_budget_that_protects_one_victim_protects_them_all(rig, space, gangs):
    rig.start_nodes("2xT4")
    gangs.submit(*(pod(container(gpu=1), name=f"low-{number}", labels={"app": "low"}) for number in range(2)))
    gangs.running("low", 2)
    budgets = f"/apis/policy/v1/namespaces/{space.name}/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "low"}}}
    space.api.post(budgets, {"metadata": {"name": "low"}, "spec": spec})
    eventually(lambda: space.api.get(f"{budgets}/low")["status"]["disruptionsAllowed"] == 1)
    gangs.submit(*gang_of("g", 2, **URGENT))
    gangs.told("their disruption budgets protect them", reason="PreemptionFailed")
    assert (len(gangs.pods("low")), gangs.nodes("g")) == (2, {})


def test_a_gang_evicts_for_cpu_where_kube_scheduler_offers_no_node(rig, gangs):
    rig.start_nodes("4xT4")
    gangs.submit(pod(container(gpu=1, limits={"cpu": "90"}), name="low"))
    gangs.running("low", 1)
    gangs.submit(*gang_of("g", 2, asks={"gpu": 1, "limits": {"cpu": "10"}}, **URGENT))
    gangs.running("g", 2)
    assert gangs.pods("low") == {}
