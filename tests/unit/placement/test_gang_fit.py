"""Who of a gang must start, and where they go."""

from collections import Counter
from itertools import permutations

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement.gangs.crew import Crew
from placement.gangs.fitting import GangFit
from placement.gangs.standing import Lookups, standing_of
from placement.ledger.feed import Feed
from placement.ledger.ledger import Change, Ledger
from placement.steps import run_to_end
from placement.victims.job import Member
from protocol.gangs.membership import SourceKind, membership_of
from protocol.gangs.minimum import Minimum, SourceObject, minimum_of
from tests.builders import ALLOCATED, as_node, as_pod, card, container, gang_of, member, node, pod
from tests.unit.ledgers import SETTINGS

BLOCK, RACK = LEVELS = "example.com/block", "example.com/rack"
LWS = "leaderworkerset.sigs.k8s.io"
JOB = [{"kind": "Job", "name": "j", "uid": "job", "controller": True}]


def host(name, cards, model="A30"):
    """Its name is BLOCK-RACK-NUMBER, or has no place."""
    parts = name.split("-")
    labels = {BLOCK: parts[0], RACK: "-".join(parts[:2])} if len(parts) == 3 else {}
    return node(*(card(f"{name}.{n}", type=f"NVIDIA {model}") for n in range(cards)), name=name, labels=labels)


class Scene:
    def __init__(self, nodes, pods, minimum=None):
        self.ledger = Ledger(clock=lambda: 0)
        feed = Feed(SETTINGS, self.ledger)
        for raw in nodes:
            feed.put_node(as_node(raw))
        for raw in pods:
            feed.put_pod(as_pod(raw))
        [gang] = self.ledger.gangs.all.values()
        waiting = list(gang.unbound.values())
        lookups = Lookups({waiting[0].membership.source: minimum})
        self.standing = standing_of(gang, waiting, lookups, levels=LEVELS)
        self.crew = Crew([Member(p, SETTINGS.fitter_for(p)) for p in self.standing.chosen], self.standing, LEVELS)

    def fit(self):
        return run_to_end(GangFit(self.crew, self.ledger.draft()).on_free_room())

    def nodes(self):
        """By rank, or else why it does not fit."""
        if fit := self.fit():
            where = {uid: place.booking.node for uid, place in fit.draft.places.items()} | dict(fit.hosts)
            return [where[each.metadata.uid] for each in self.standing.chosen]
        return run_to_end(GangFit(self.crew, self.ledger.draft()).miss())


def placed(cards_by_node, size, **annotations):
    nodes = [host(name, cards) for name, cards in cards_by_node.items()]
    wishes = {f"slicewise.io/gang-{key}": str(value) for key, value in annotations.items()}
    return Scene(nodes, gang_of("g", size, annotations=wishes)).nodes()


def test_a_gang_takes_the_fewest_nodes_and_of_those_the_fullest_with_its_ranks_together():
    assert placed({"a": 2, "b": 8, "c": 4, "d": 2}, 4) == ["c"] * 4
    assert placed({"a": 1, "b": 8, "c": 4, "d": 2}, 10) == ["b"] * 8 + ["d"] * 2


def test_one_model_comes_before_few_nodes_but_a_mix_before_waiting():
    nodes = [host("a", 3, "T4"), host("b", 2), host("c", 1), host("d", 1)]
    assert set(Scene(nodes, gang_of("g", 4)).nodes()) == {"b", "c", "d"}
    assert len(Scene(nodes, gang_of("g", 7)).nodes()) == 7


def test_within_takes_the_fullest_rack_that_fits_and_never_a_node_without_the_label():
    racks = {"x-1-a": 4, "x-1-b": 4, "x-2-a": 2, "x-2-b": 3, "bare": 16}
    assert set(placed(racks, 5, within="rack")) == {"x-2-a", "x-2-b"}
    fitted, why = placed(racks, 9, within="rack")
    assert (fitted, f"within one {RACK}" in why) == (8, True)
    assert placed({"bare": 8}, 2, within="rack") == (0, f"no node with devices has the label {RACK}")


def test_near_widens_level_by_level():
    racks = {"x-1-a": 2, "x-2-a": 2, "y-1-a": 3}
    assert set(placed(racks, 3, near="rack")) == {"y-1-a"}
    assert set(placed(racks, 4, near="rack")) == {"x-1-a", "x-2-a"}
    assert len(placed(racks, 7, near="rack")) == 7


def test_each_segment_of_ranks_shares_a_domain():
    racks = {"x-1-a": 3, "x-2-a": 1, "x-2-b": 2, "x-3-a": 1}
    first, second, third, fourth = (name[:3] for name in placed(racks, 4, within="rack", segment=2))
    assert (first, third) == (second, fourth)
    assert placed(racks, 6, within="rack", segment=2) == (6, f"but not with each 2 ranks within one {RACK}")


@pytest.mark.parametrize(
    "key", ["kueue.x-k8s.io/podset-required-topology", "kai.scheduler/topology-required-placement"]
)
def test_other_spellings_of_within(key):
    nodes = [host("x-1-a", 1), host("x-2-a", 1)]
    assert Scene(nodes, gang_of("g", 2, annotations={key: RACK})).fit() is None


def test_a_replacement_returns_to_its_rack_and_a_member_without_devices_need_not():
    within = {"slicewise.io/gang-within": "rack"}
    bound = member("g", 0, 3, annotations={**within, ALLOCATED: "x-1-a.0,NVIDIA,24000,100:;"}, nodeName="x-1-a")
    waiting = [member("g", 1, 3, annotations=within), member("g", 2, 3, annotations=within, asks={})]
    nodes = [host("x-1-a", 1), host("x-2-a", 1), node(name="plain")]
    assert Scene(nodes, [bound, *waiting]).fit() is None
    assert Scene([*nodes, host("x-1-b", 8)], [bound, *waiting]).nodes() == ["x-1-b", "plain"]


def test_a_member_that_fits_only_one_node_gets_it_whatever_the_order():
    small = [member("g", rank, 2, asks={"gpu": 1, "mem": 9000}) for rank in range(2)]
    small[1]["spec"]["containers"] = [container(gpu=1, mem=8000, limits={"cpu": "6"})]
    nodes = [node(card(devmem=9000), name="a"), node(card(devmem=18000), name="b", allocatable={"cpu": "1"})]
    assert Scene(nodes, small).nodes() == ["b", "a"]


@pytest.mark.parametrize("leader_asks", [{}, {"gpu": 1}], ids=["a leader without devices", "a leader with"])
def test_a_follower_is_beside_its_leader(leader_asks):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"role": "leader"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    pods = [member("g", 0, 2, affinity=affinity), member("g", 1, 2, labels={"role": "leader"}, asks=leader_asks)]
    assert Scene([host("a", 2), node(name="plain")], pods).nodes() == ["a", "a"]


@given(
    st.lists(st.lists(st.integers(1000, 24000), min_size=1, max_size=3), min_size=1, max_size=4),
    st.integers(2000, 16000),
    st.integers(2, 12),
)
def test_like_members_fit_exactly_when_there_is_room_and_never_over_commit(cards_by_node, mib, size):
    sizes = {f"n{i}.{j}": each for i, cards in enumerate(cards_by_node) for j, each in enumerate(cards)}
    nodes = [
        node(*(card(f"n{i}.{j}", devmem=each) for j, each in enumerate(cards)), name=f"n{i}")
        for i, cards in enumerate(cards_by_node)
    ]
    scene = Scene(nodes, gang_of("g", size, asks={"gpu": 1, "mem": mib}))
    room = sum(min(each // mib, 10) for each in sizes.values())
    if room < size:
        assert scene.nodes().fitted == room
        return
    change = scene.ledger.commit(scene.fit().draft, reason="test")
    assert isinstance(change, Change)
    copies = Counter(card_id for hold in change.holds.values() for card_id in hold.booking.loads)
    assert copies.total() == size
    assert all(count * mib <= sizes[card_id] for card_id, count in copies.items())


# Who must start


def marked(name, *, owners=None, **marks):
    raw = pod(container(gpu=1), name=name, **marks)
    raw["metadata"]["ownerReferences"] = owners
    return raw


@pytest.mark.parametrize(
    ("marks", "size", "source"),
    [
        ({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, 0, "COSCHEDULING"),
        ({"annotations": {"scheduling.k8s.io/group-name": "g"}}, 0, "VOLCANO"),
        ({"annotations": {"scheduling.volcano.sh/group-name": "g"}}, 0, "VOLCANO"),
        ({"annotations": {"pod-group-name": "g"}}, 0, "KAI"),
        ({"schedulingGroup": {"podGroupName": "g"}}, 0, "KUBERNETES"),
        ({"labels": {"slicewise.io/gang": "g"}, "annotations": {"slicewise.io/gang-size": " 4 "}}, 4, None),
        ({"labels": {"slicewise.io/gang": "g"}, "annotations": {"slicewise.io/gang-size": "ALL"}}, 0, "JOB"),
        ({"labels": {"training.kubeflow.org/job-name": "g"}, "annotations": {"slicewise.io/gang-size": "4"}}, 4, None),
        ({"labels": {"ray.io/cluster": "g"}, "annotations": {"slicewise.io/gang-size": "4"}}, 4, None),
        *(
            ({"labels": {name: "g"}, "annotations": {size: "4"}}, 4, None)
            for name, size in [
                ("kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"),
                ("gang.scheduling.koordinator.sh/name", "gang.scheduling.koordinator.sh/min-available"),
                ("pod-group.scheduling.sigs.k8s.io/name", "pod-group.scheduling.sigs.k8s.io/min-available"),
                (f"{LWS}/group-key", f"{LWS}/size"),
            ]
        ),
    ],
    ids=str,
)
def test_every_dialect(marks, size, source):
    found = membership_of(as_pod(marked("p", owners=JOB, **marks)))
    assert (found.name, found.size, found.source and found.source.kind.name, found.problem) == ("g", size, source, "")


def test_a_plain_job_and_a_size_of_one_are_no_gang():
    assert membership_of(as_pod(marked("p", owners=JOB))) is None
    assert membership_of(as_pod(member("g", 0, 1))) is None
    driver = marked("driver", labels={"scheduling.x-k8s.io/pod-group": "g"})
    assert Scene([], [driver], Minimum(1)).standing.is_whole


@pytest.mark.parametrize(
    ("kind", "spec", "expected"),
    [
        ("JOB", {"parallelism": 8, "completions": 3}, Minimum(3)),
        ("KUBERNETES", {"schedulingPolicy": {"basic": {}}}, Minimum(1)),
        ("VOLCANO", {"minMember": 2, "minTaskMember": {"a": 1, "b": 2}}, Minimum(3, (("a", 1), ("b", 2)))),
        ("KAI", {"minMember": 4, "subGroups": [{"name": "a", "minMember": 1}]}, Minimum(4, (("a", 1),))),
        ("JOBSET", {"replicatedJobs": [{"replicas": 2, "template": {"spec": {"parallelism": 3}}}, {}]}, Minimum(7)),
        ("JOBSET", {"replicatedJobs": [{"replicas": 2}, {"dependsOn": [{"name": "a"}]}]}, Minimum(2)),
    ],
    ids=str,
)
def test_the_minimum_of_each_source(kind, spec, expected):
    assert minimum_of(SourceKind[kind], msgspec.convert({"spec": spec}, SourceObject)) == expected


def test_each_role_must_be_there():
    def task(name, role):
        return marked(name, annotations={"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": role})

    minimum, workers = Minimum(2, (("master", 1),)), [task("w-0", "worker"), task("w-1", "worker")]
    assert Scene([], workers, minimum).standing.why_not_yet == "has 0 of 1 pods of master"
    chosen = Scene([], [*workers, task("m-9", "master")], minimum).standing.chosen
    assert {each.metadata.name for each in chosen} == {"m-9", "w-0"}


def test_mpi_workers_without_their_launcher_are_told_the_cure():
    labels = {"training.kubeflow.org/operator-name": "mpi-operator", "training.kubeflow.org/job-role": "worker"}
    why = Scene([], gang_of("g", 9, labels=labels)[:8]).standing.why_not_yet
    assert why.startswith("has 8 of 9 pods; ")
    assert "minAvailable" in why


@pytest.mark.parametrize(
    ("minimum", "annotations", "alone"),
    [
        (Minimum(0), {}, False),
        (Minimum(0, leader_is_alone=True), {}, True),
        (Minimum(0), {f"{LWS}/exclusive-topology": RACK}, True),
    ],
    ids=["LeaderCreated", "LeaderReady", "exclusive topology"],
)
def test_a_leader_starts_alone_only_if_its_workers_are_made_after_it(minimum, annotations, alone):
    def of_the_set(index, **spec):
        labels = {f"{LWS}/name": "s", f"{LWS}/group-index": "0", f"{LWS}/worker-index": str(index)}
        return marked(f"s-{index}", labels=labels, annotations={f"{LWS}/size": "3", **annotations}, **spec)

    assert len(Scene([], [of_the_set(0)], minimum).standing.chosen) == alone
    leader = of_the_set(0, nodeName="n1")
    assert Scene([], [leader, of_the_set(1)], minimum).standing.why_not_yet == "has 2 of 3 pods"
    assert len(Scene([], [leader, of_the_set(1), of_the_set(2)], minimum).standing.chosen) == 2


def test_the_leaders_of_an_exclusive_jobset_each_take_a_roomy_rack_of_their_own():
    def leader(job):
        def term(operator):
            selector = {"matchExpressions": [{"key": "job-key", "operator": operator, "values": [job]}]}
            return {
                "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": RACK, "labelSelector": selector}]
            }

        labels = {"job-key": job, "batch.kubernetes.io/job-completion-index": "0"}
        annotations = {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}
        affinity = {"podAffinity": term("In"), "podAntiAffinity": term("NotIn")}
        return member("g", job, 8, labels=labels, annotations=annotations, affinity=affinity)

    nodes = [host("x-1-a", 1), host("x-2-a", 2), host("x-2-b", 2), host("x-3-a", 3), host("x-4-a", 5)]
    assert Scene(nodes, [leader("0")]).nodes() == ["x-4-a"]
    assert [name[:3] for name in Scene(nodes, [leader("0"), leader("1")]).nodes()] == ["x-4", "x-2"]


def test_a_reason_names_the_same_pods_in_whichever_order_they_changed():
    pods = [member("g", 0, 2), member("g", 1, 2), member("g", 2, 3)]
    reasons = {Scene([], order).standing.why_not_yet for order in permutations(pods)}
    assert reasons == {"waits, since its sizes disagree: pod g-0 says 2, pod g-2 says 3; give them all the same"}
