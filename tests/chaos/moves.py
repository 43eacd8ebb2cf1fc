"""A plan of moves, under spoiled writes and a kill of the extender. The soak stands in for the pods' controller."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from tests.builders import container, pod
from tests.chaos.checker.pods import name_of, node_of
from tests.chaos.site import MAIN
from tests.chaos.workload import SHARED
from tests.cluster import assigned, eventually
from tests.forks import output_of, run_slicewise

LONGEST_PLAN_S = 180
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "movers", "uid": "movers", "controller": True}


def movable(name):
    annotations = {**SHARED, "hami.io/node-scheduler-policy": "spread"}
    raw = pod(container(gpu=1, mem=5000), name=name, annotations=annotations, labels={"slicewise.io/movable": "true"})
    raw["metadata"] |= {"namespace": MAIN, "ownerReferences": [OWNER]}
    return raw


def scatter(soak, replicas):
    """For 30 s after a fault, `spread` avoids the nodes that seemed stuck. Each attempt takes over 2 s."""
    for attempt in range(25):
        soak.clear()
        soak.settle(within_s=30)
        for number in range(replicas):
            soak.create(movable(f"mover-{attempt}-{number}"))
        eventually(lambda: len(running(soak)) == replicas)
        if len({node_of(each) for each in running(soak)}) >= replicas * 2 / 3:
            return
    raise AssertionError("the policy `spread` keeps the movers on a few nodes")


def empty_nodes(soak):
    """Returns all that is wrong."""
    replicas = len(soak.site.nodes) - len(soak.site.sliced)
    scatter(soak, replicas)
    command = "defrag", "--min-runtime=0s", "--max-moves=6", "--json", f"--kubeconfig={soak.site.plane.kubeconfig}"
    plan = json.loads(output_of(*command))
    assert len(plan["moves"]) >= 3
    soak.checker.evictions.to_be_moved = {move["pod"].partition("/")[2] for move in plan["moves"]}

    soak.faults.spoil_some_writes()
    wrong, made, deadline = set(), 0, time.monotonic() + LONGEST_PLAN_S
    with ThreadPoolExecutor(1) as pool:
        applying = pool.submit(run_slicewise, *command, "--apply", timeout_s=LONGEST_PLAN_S)
        while not applying.done() and time.monotonic() < deadline:
            if len(running(soak)) < replicas - 1:
                wrong.add("two replicas were down at once")
            if made < len(soak.checker.evictions.evicted & soak.checker.evictions.to_be_moved):
                made += 1
                if made == 2:
                    soak.faults.strike("kill scheduler")
                soak.create(movable(f"moved-{made}"))
            soak.tend(pause_s=0.05)
    soak.faults.mend_all()
    assert applying.result().returncode == 0, applying.result().stderr

    places = {name_of(each): (node_of(each), each) for each in soak.checker.pods()}
    for number, move in enumerate(plan["moves"], 1):
        node, replacement = places[f"moved-{number}"]
        if node != move["to"] or move["devices"][0] not in json.dumps(assigned(replacement)):
            wrong.add(f"the replacement of {move['pod']} is not where it was planned")
    return wrong | {f"{node} is not empty" for node, _ in places.values() if node in plan["emptied"]}


def running(soak):
    return [each for each in soak.workload.staying() if each["status"]["phase"] == "Running"]
