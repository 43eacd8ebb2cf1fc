import json

from placement.ledger.feed import Feed
from placement.state.quota import Quota
from protocol.booking import Booking
from protocol.quota import Account
from tests.builders import as_node, as_pod, card, container, node, pod, share
from tests.unit.ledgers import SETTINGS, holding, ledger_of, placed

GPUMEM = "nvidia.com/gpumem"


def nominated(**more):
    record = {"version": 1, "node": "n1", "loads": {"GPU-a": [1, 20000, 0, 0]}, "victims": [], **more}
    main = container(gpu=1, mem=20000, limits={"cpu": "3"})
    return as_pod(pod(main, annotations={"slicewise.io/nomination": json.dumps(record)}))


def fed():
    ledger = ledger_of()
    feed = Feed(SETTINGS, ledger)
    for name in ("n1", "n2"):
        feed.put_node(as_node(node(card(), name=name)))
    return ledger, feed


def test_a_nomination_of_the_first_release_is_a_whole_hold_until_it_is_removed():
    ledger, feed = fed()
    quota = Quota("default", "q", {GPUMEM: 30000})

    def held():
        return ledger.nodes["n1"].used("GPU-a").memory_mib, ledger.quotas.used(quota, GPUMEM), ledger.used_host("n1")

    feed.put_pod(nominated())
    assert held() == (20000, 20000, (3000, 0))
    feed.put_pod(as_pod(share(20000)))
    assert held() == (0, 0, (0, 0))


def test_a_version_of_the_pod_from_before_its_hold_does_not_end_that():
    ledger, feed = fed()
    ledger.hold("uid-p", Booking("n1", "default/p", {}, (), Account(), {}))
    feed.put_pod(as_pod(share(20000)))
    assert ledger.holds().keys() == set(feed.pods.uids()) == {"uid-p"}


def test_a_hold_ends_when_its_pod_is_bound_wherever_that_is():
    ledger, feed = fed()
    feed.put_pod(nominated())
    feed.put_pod(as_pod(holding("GPU-a", 20000, on="n2", name="p")))
    assert (ledger.holds(), ledger.nodes["n1"].bookings, feed.nominations.nominees) == ({}, {}, {})


def test_a_pod_that_cannot_be_read_closes_only_its_node_until_it_is_gone():
    ledger, feed = fed()
    feed.put_unreadable_pod("odd", "ns/odd", "n1", "too deep")
    assert placed(ledger, share(1000)) == "NodeStateUnreadable: pod ns/odd cannot be read: too deep; delete the pod"
    assert placed(ledger, share(1000), on="n2") == [[("GPU-a", 1000, 0)]]
    feed.drop_pod("odd")
    assert placed(ledger, share(1000)) == [[("GPU-a", 1000, 0)]]
