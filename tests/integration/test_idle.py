"""Idle pods, from the node's report to their eviction."""

import json

from tests.builders import container, pod
from tests.cluster import eventually


def whole(name, **fields):
    return pod(container(gpu=1), name=name, **fields)


def cards(path, *, busy_percent):
    path.write_text(json.dumps({"cards": [{"model": "T4", "count": 2, "busy_percent": busy_percent}]}))
    return str(path)


def test_a_pod_is_listed_while_it_is_idle_and_no_longer_once_it_works(rig, tmp_path):
    rig.start_nodes(cards(tmp_path / "cards.json", busy_percent=0), idle_after_s=1)
    rig.submit(whole("notebook"))

    def listed(*flags):
        return json.loads(rig.tool("idle", "--json", "--price=0.5", *flags))["idle"]

    [row] = eventually(listed)
    assert (row["pod"], row["cards"], row["costPerHour"]) == (f"{rig.space.name}/notebook", 1, 0.5)
    assert listed("--for", "2 hours") == []
    cards(tmp_path / "cards.json", busy_percent=40)
    eventually(lambda: not listed())


def test_a_queue_that_says_evict_warns_first_and_spares_protected_pods(rig, teams):
    rig.start_nodes("3xT4", idle_after_s=1)
    teams.define(a={"idle": "evict", "guarantee": 1}, idleWarning="2s")
    teams.run(teams.b, whole("only-reported"))
    teams.run(teams.a, whole("protected", labels={"slicewise.io/preemptible": "false"}), whole("idle"))
    teams.told(teams.a, "IdleWarning", "unless it uses its cards, it is evicted at")
    teams.told(teams.a, "IdleEvicted", "after its warning")
    eventually(lambda: teams.names(teams.a) == ["protected"])
    assert teams.names(teams.b) == ["only-reported"]


def test_when_needed_evicts_only_for_a_pod_that_waits(rig, teams):
    rig.start_nodes("1xT4", idle_after_s=1)
    teams.define(a={"idle": "evict-when-needed"}, idleWarning="0s")
    teams.run(teams.a, whole("idle"))
    teams.told(teams.a, "IdleWarning", "if another pod needs its room")
    assert teams.names(teams.a) == ["idle"]
    teams.run(teams.b, whole("work"))
    teams.told(teams.a, "IdleEvicted", "since this one is idle")
