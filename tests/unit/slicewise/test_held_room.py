"""Room that the scheduler holds for a waiting pod is not free. Yet that pod is not on the node."""

import pytest

from protocol import keys
from protocol.codecs.nomination import Nomination, Victim, encode_nomination
from protocol.devices import Amount
from scheduler.settings import SchedulerSettings
from slicewise.cli.tables.wide import wide_table
from slicewise.cluster.report import describe_cluster
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.nodes.health import check_bookings
from slicewise.simulator.live import nodes_of
from tests.builders import as_node, as_pod, card, node, share
from tests.unit.ledgers import SETTINGS, holding


@pytest.fixture
def cluster():
    """Of the card's 24,000 MiB, a victim still has 10,000, and 20,000 are held."""
    cluster = Cluster(SchedulerSettings(SETTINGS.families))
    cluster.put_node(as_node(node(card())))
    victim = as_pod(holding("GPU-a", 10000, name="victim"), phase="Running")
    cluster.put_pod(victim)
    nomination = Nomination(1, "n1", {"GPU-a": Amount(1, 20000)}, (Victim("default", "victim", victim.metadata.uid),))
    cluster.put_pod(as_pod(share(20000, name="urgent", annotations={keys.NOMINATION: encode_nomination(nomination)})))
    return cluster


def test_top_shows_it_apart_from_the_pods(cluster):
    report = describe_cluster(cluster)
    [device] = report["nodes"][0]["devices"]
    assert (device["pods"], device["booked_memory_mib"], device["free_memory_mib"]) == (["default/victim"], 10000, 0)
    assert device["held_for"] == [{"pod": "default/urgent", "memory_mib": 20000, "cores": 0}]
    assert [(namespace["pods"], namespace["memory_mib"]) for namespace in report["namespaces"]] == [(1, 10000)]
    assert "GPU-a holds 20000 MiB and 0 cores for default/urgent, which waits" in wide_table(report["nodes"])
    assert describe_cluster(cluster) == report


def test_the_doctor_does_not_call_the_card_over_committed(cluster):
    assert list(check_bookings(cluster)) == []


def test_a_simulation_starts_without_it(cluster):
    assert [trace_node.held for trace_node in nodes_of(cluster)] == [((10000, 0),)]
