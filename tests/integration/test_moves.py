"""Moves of real Deployments and StatefulSets, through the real controllers and disruption budgets."""

import json
import threading
from contextlib import contextmanager, suppress

import pytest

from lab.client import HttpError
from tests.builders import ALLOCATED, container, gang_of, pod
from tests.cluster import eventually
from tests.forks import run_slicewise

MOVABLE = {"slicewise.io/movable": "true"}
SPREAD = {"hami.io/node-scheduler-policy": "spread", "hami.io/gpu-scheduler-policy": "spread"}
LONG_AGO = "2020-01-01T00:00:00Z"
MOVES = "/api/v1/namespaces/kube-system/configmaps/slicewise-moves"


class Workloads:
    def __init__(self, rig, create):
        self.rig, self.space, self._create = rig, rig.space, create
        token = rig.plane.token_for("kube-system", "slicewise-empty-nodes")
        self._as_the_cron_job = rig.plane.kubeconfig_for("empty-nodes", token)

    def run(self, kind, name, replicas, *, labels=MOVABLE, may_lose=1, mem=3000):
        selector = {"matchLabels": {"app": name}}
        raw = pod(container(gpu=1, mem=mem), labels={"app": name, **labels}, annotations=SPREAD)
        metadata = {key: raw["metadata"][key] for key in ("labels", "annotations")}
        template = {"metadata": metadata, "spec": {**raw["spec"], "nodeSelector": self.rig.selector}}
        template["spec"].pop("restartPolicy", None)
        spec = {"replicas": replicas, "selector": selector, "template": template}
        before = len(self.ready())
        self._create(f"/apis/apps/v1/namespaces/{self.space.name}/{kind}", {"metadata": {"name": name}, "spec": spec})
        budget = {"metadata": {"name": name}, "spec": {"minAvailable": replicas - may_lose, "selector": selector}}
        path = self._create(f"/apis/policy/v1/namespaces/{self.space.name}/poddisruptionbudgets", budget)
        eventually(lambda: len(self.ready()) == before + replicas)
        eventually(lambda: self.space.api.get(path)["status"].get("currentHealthy") == replicas)

    def ready(self):
        pods = self.space.api.get(self.space.pods)["items"]
        return [
            each
            for each in pods
            if each["status"]["phase"] == "Running" and "deletionTimestamp" not in each["metadata"]
        ]

    def defrag(self, *flags):
        flags = "--empty-nodes", "--min-runtime=0s", "--json", f"--kubeconfig={self._as_the_cron_job}", *flags
        return run_slicewise("defrag", *flags)

    @contextmanager
    def counted(self):
        """Yields the numbers of ready pods that were seen meanwhile."""
        seen, is_over = set(), threading.Event()

        def watch():
            while not is_over.wait(0.02):
                seen.add(len(self.ready()))

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield seen
        finally:
            is_over.set()
            thread.join()


@pytest.fixture
def workloads(rig, create):
    yield Workloads(rig, create)
    with suppress(HttpError):
        rig.space.api.delete(MOVES)


@pytest.mark.parametrize("kind", ["deployments", "statefulsets"])
def test_nodes_are_emptied_one_pod_at_a_time_and_each_replacement_lands_as_planned(rig, workloads, kind):
    rig.start_nodes("2xT4", "2xT4", "2xT4")
    workloads.run(kind, "web", 3)
    before = {each["metadata"]["uid"] for each in workloads.ready()}
    with workloads.counted() as seen:
        done = workloads.defrag("--apply", "--price=T4=0.5")
    assert done.returncode == 0, done.stderr
    plan = json.loads(done.stdout)
    assert (len(plan["emptied"]), plan["cards"], plan["savedPerHour"], min(seen)) == (2, 4, 2, 2)
    new = [each for each in workloads.ready() if each["metadata"]["uid"] not in before]
    landed = [(each["spec"]["nodeName"], each["metadata"]["annotations"][ALLOCATED].partition(",")[0]) for each in new]
    assert sorted(landed) == sorted((move["to"], *move["devices"]) for move in plan["moves"])

    rig.submit(pod(container(gpu=1, mem=1000), name="late", annotations=SPREAD))
    assert rig.space.running("late")["spec"]["nodeName"] not in plan["emptied"]


@pytest.mark.parametrize("cap", ["quota", "queue"])
def test_a_team_that_is_at_its_limit_loses_no_replica(rig, teams, workloads, create, cap):
    rig.start_nodes("1xT4", "1xT4")
    teams.define(a={"limit": 0.5} if cap == "queue" else {})
    if cap == "quota":
        quota = {"metadata": {"name": "cap"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "7680"}}}
        create(f"/api/v1/namespaces/{rig.space.name}/resourcequotas", quota)
    workloads.run("deployments", "web", 2, mem=3840)
    done = workloads.defrag("--apply")
    assert done.returncode == 0, done.stderr
    assert [each["spec"]["nodeName"] for each in workloads.ready()] == 2 * [json.loads(done.stdout)["moves"][0]["to"]]


def test_only_pods_that_opted_in_and_that_their_budgets_let_go_are_planned(rig, workloads):
    rig.start_nodes("1xT4", "1xT4")
    workloads.run("deployments", "web", 2, labels={})
    plan = json.loads(workloads.defrag().stdout)
    assert (plan["moves"], [cause for cause in plan["pinned"] if "movable" in cause] != []) == ([], True)

    rig.space.api.patch(f"/api/v1/namespaces/{rig.space.name}", {"metadata": {"labels": MOVABLE}})
    assert len(json.loads(workloads.defrag().stdout)["moves"]) == 1
    assert json.loads(workloads.defrag("--max-moves=0").stdout)["moves"] == []
    assert json.loads(workloads.defrag("--min-runtime=10 minutes").stdout)["moves"] == []
    budget = f"/apis/policy/v1/namespaces/{rig.space.name}/poddisruptionbudgets/web"
    rig.space.api.patch(budget, {"spec": {"minAvailable": 2}})
    eventually(lambda: rig.space.api.get(budget)["status"]["disruptionsAllowed"] == 0)
    assert json.loads(workloads.defrag().stdout)["pinned"] == {
        "a pod stays, since its disruption budget lets no pod go": 2
    }


@pytest.mark.parametrize(
    ("change", "data", "why"),
    [
        ({"to": "nowhere"}, {}, "node nowhere is gone"),
        ({"devices": ["GPU-x"]}, {}, "no longer has room"),
        ({}, {"stop": "p"}, "told to stop"),
    ],
)
def test_a_plan_stops_before_it_evicts_if_it_is_out_of_date_or_told_to(rig, workloads, change, data, why):
    rig.start_nodes("1xT4", "1xT4")
    workloads.run("deployments", "web", 2)
    [move] = json.loads(workloads.defrag().stdout)["moves"]
    metadata = rig.space.get(move["pod"].partition("/")[2])["metadata"]
    who = {key: metadata[key] for key in ("namespace", "name", "uid")}
    plan = {"version": 1, "id": "p", "moves": [{**move, "pod": who, "source": move["from"], **change}]}
    body = {"metadata": {"name": "slicewise-moves"}, "data": {"plan": json.dumps(plan), **data}}
    rig.space.api.post(MOVES.rpartition("/")[0], body)
    progress = json.loads(eventually(lambda: rig.space.api.get(MOVES)["data"].get("progress")))
    assert (progress["phase"], progress["moved"], why in progress["why"]) == ("stopped", 0, True)
    assert "deletionTimestamp" not in rig.space.get(who["name"])["metadata"]


def test_a_gang_gets_the_cards_that_moves_have_freed(rig, workloads):
    rig.start_nodes("3xT4")
    workloads.run("deployments", "web", 1)
    workloads.run("statefulsets", "db", 1)
    # Without queues they are too young to move, until they seem to have run for long.
    for each in workloads.ready():
        rig.space.api.patch(f"{rig.space.pods}/{each['metadata']['name']}/status", {"status": {"startTime": LONG_AGO}})
    for member in gang_of("g", 2):
        rig.submit(member)
    for number in range(2):
        rig.space.running(f"g-{number}")


def test_a_pod_is_moved_for_a_waiting_job_before_anything_is_reclaimed(rig, teams, workloads):
    rig.start_nodes("2xT4")
    teams.define(b={"guarantee": 2})
    workloads.run("deployments", "web", 2)
    teams.run(teams.b, pod(container(gpu=1), name="whole"))
    assert "whole can start" in teams.told(teams.a, "Moved", "room is held for its replacement")
    eventually(lambda: len(workloads.ready()) == 2)
    assert len({each["metadata"]["annotations"][ALLOCATED] for each in workloads.ready()}) == 1
    assert teams.a.events("reason=Reclaimed") == []
