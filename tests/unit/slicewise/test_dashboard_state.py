import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from slicewise.cluster.view import Cluster
from slicewise.dashboard.changes import Changes
from slicewise.dashboard.state import State
from tests.builders import as_node, as_pod, card, node, share
from tests.unit.ledgers import SETTINGS

LISTS = st.fixed_dictionaries(
    {"pods": st.dictionaries(st.sampled_from("abcd"), st.fixed_dictionaries({"n": st.booleans()}))}
)


def sent(changes, version):
    return json.loads(msgspec.json.encode(changes.since(version)))


@given(st.lists(st.tuples(LISTS, st.booleans()), max_size=12))
def test_a_page_that_applies_the_changes_has_the_state_however_many_it_skips(steps):
    changes, version, known = Changes(), "of another process", {"stale": {}}
    for lists, does_poll in steps:
        changes.update(lists)
        if does_poll:
            answer = sent(changes, version)
            merged = {**({} if answer["whole"] else known), **answer["lists"].get("pods", {})}
            version, known = answer["version"], {name: item for name, item in merged.items() if item is not None}
            assert known == lists["pods"]
            assert sent(changes, version) == {"version": version, "whole": False, "lists": {}}


def test_only_what_changed_is_sent():
    changes = Changes()
    changes.update({"nodes": {"a": {"n": 1}, "b": {"n": 1}, "c": {"n": 1}}})
    version = changes.version
    changes.update({"nodes": {"a": {"n": 1}, "b": {"n": 2}}})
    assert sent(changes, version)["lists"] == {"nodes": {"b": {"n": 2}, "c": None}}


def test_every_waiting_pod_has_its_cause_and_the_released_route_the_first_200():
    cluster = Cluster(SETTINGS)
    cluster.put_node(as_node(node(card())))
    for number in range(205):
        cluster.put_pod(as_pod(share(30000, name=f"p{number}", schedulerName="hami-scheduler")))
    state = State(cluster)
    pods = json.loads(msgspec.json.encode(state.changes_since("")))["lists"]["pods"]
    assert "needs 30000 MiB, the best card has 24000 MiB free" in pods["default/p204"]["cause"]
    whole = state.whole()
    assert (len(whole["waiting"]), whole["waiting_count"]) == (200, 205)
    assert whole["waiting"][0]["change"] == "gpumem 24000 fits now on n1"
