"""Idle pods under queues. The cluster is in memory, and its clock is ours."""

import json

from kube.events import EventWriter
from placement.steps import run_to_end
from protocol import keys
from scheduler.features.idle.warden import Warden
from scheduler.line.features import Parts
from tests.builders import as_node, card, node
from tests.unit.queues.site import Site, asking

QUEUES = "{minRuntime: 0s, queues: {a: {namespaces: [a], idle: %s}, b: {namespaces: [b], guarantee: 1}}}"


def site_with(cards, rule):
    site = Site(QUEUES % rule)
    site.feed.put_node(as_node(node(*(card(f"c{each}", slicewise={"version": 1}) for each in range(cards)))))
    warden = Warden(Parts(site.settings, site.ledger, EventWriter(None, component=""), site.clock, site.line, None))
    site.feed.subscribe(warden)
    return site, warden


def report(site, name, *, is_idle=True):
    activity = {"version": 1, "at": int(site.now_s), "idleSince": int(site.now_s) - 1800 if is_idle else 0}
    site.pods[name]["metadata"]["annotations"][keys.ACTIVITY] = json.dumps(activity)
    site.show(name)


def to_go(site, warden, *, after_s=0):
    site.now_s += after_s
    return [pod.pod for pod in run_to_end(warden._reviewing()).values()]


def test_reclaim_takes_an_idle_borrower_before_a_younger_one():
    site, _ = site_with(2, "report")
    site.submit(asking("a/old"))
    site.after(100)
    site.submit(asking("a/young"))
    report(site, "a/old")
    site.submit(asking("b/owner"))
    site.after()
    assert site.evicted == ["a/old"]


def test_a_pod_that_wakes_gets_a_whole_new_warning_and_a_stale_report_evicts_nobody():
    site, warden = site_with(1, "evict")
    site.submit(asking("a/p"))
    report(site, "a/p")
    assert (to_go(site, warden), to_go(site, warden, after_s=599)) == ([], [])
    report(site, "a/p", is_idle=False)
    report(site, "a/p")
    assert (to_go(site, warden, after_s=1), to_go(site, warden, after_s=600)) == ([], ["a/p"])
    assert to_go(site, warden, after_s=2 * 3600) == []


def test_the_replacement_of_an_idle_pod_goes_last_for_an_hour():
    site, warden = site_with(1, "evict")
    notebook = asking("a/notebook", priority=100)
    notebook["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "uid": "nb", "controller": True}]
    site.submit(notebook)
    report(site, "a/notebook")
    to_go(site, warden)
    assert to_go(site, warden, after_s=600) == ["a/notebook"]
    site.submit(asking("a/next"))
    site.end("a/notebook")
    site.submit(notebook, asking("a/later"))
    assert site.order() == ["a/later", "a/notebook"]
    to_go(site, warden, after_s=3600)
    site.end("a/notebook")
    site.submit(notebook)
    assert site.order() == ["a/notebook", "a/later"]
