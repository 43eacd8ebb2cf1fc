"""The extender's routes, called as kube-scheduler calls them."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.client import HttpError
from tests.builders import ALLOCATED, LOCK, REGISTER, TO_ALLOCATE, card, container, init, pod, share
from tests.cluster import eventually


def test_filter_picks_one_node_and_writes_nothing(rig, space):
    names = rig.add_node(), rig.add_node()
    created = rig.unscheduled(share(3000))
    answer = rig.filter(created, names[1], "elsewhere")
    assert answer == {
        "Nodes": None,
        "NodeNames": [names[1]],
        "FailedNodes": None,
        "FailedAndUnresolvableNodes": None,
        "Error": "",
    }
    assert [rig.used_mib(name) for name in names] == [0, 3000]
    assert space.get("p") == created


def test_filter_passes_a_pod_without_a_request_through_and_reads_keys_in_any_case(rig):
    assert rig.extender.post("/filter", {"pod": pod(container()), "nodenames": ["b", "a"]})["NodeNames"] == ["b", "a"]


def test_bind_takes_the_lock_and_the_binding_carries_the_assignment(rig, space):
    name = rig.add_node()
    raw = pod(container("plain"), container(gpu=1, mem=3000, cores=30), inits=[init(gpu=1, mem=8000)])
    bound = rig.place(raw, name)
    annotations = bound["metadata"]["annotations"]
    assert annotations.pop("hami.io/bind-time").isdigit()
    assert annotations.pop("hami.io/vgpu-time").isdigit()
    assert annotations == {
        ALLOCATED: "GPU-a,NVIDIA,8000,0:;;GPU-a,NVIDIA,3000,30:;",
        TO_ALLOCATE: "GPU-a,NVIDIA,8000,0:;;GPU-a,NVIDIA,3000,30:;",
        "hami.io/vgpu-node": name,
        "hami.io/bind-phase": "allocating",
    }
    assert bound["spec"]["nodeName"] == name
    assert space.node_annotation(name, LOCK).endswith(f"Z,{space.name},p")


def test_simultaneous_filters_never_promise_the_same_room(rig):
    name = rig.add_node()
    pods = [rig.unscheduled(share(12000, name=f"p{number}")) for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert sum(bool(answer["NodeNames"]) for answer in pool.map(lambda each: rig.filter(each, name), pods)) == 2


def test_a_pod_bound_to_another_node_than_filtered_carries_that_node_s_card(rig):
    first, second = rig.add_node(card("GPU-first")), rig.add_node(card("GPU-second"))
    created = rig.unscheduled(share(3000))
    rig.filter(created, first)
    assert rig.bind(created, second) == ""
    assert (rig.assignment("p"), rig.used_mib(first)) == ("GPU-second,NVIDIA,3000,0:;", 0)


def test_a_pod_that_changed_since_the_filter_is_still_bound(rig, space):
    name = rig.add_node()
    created = rig.unscheduled(share(3000))
    rig.filter(created, name)
    space.api.patch(f"{space.pods}/p", {"metadata": {"labels": {"edited": "yes"}}})
    assert rig.bind(created, name) == ""


def test_a_bind_never_lands_on_a_new_pod_of_the_same_name(rig, space):
    name = rig.add_node()
    old = rig.unscheduled(share(3000))
    rig.filter(old, name)
    space.delete("p")
    rig.unscheduled(share(9000))
    assert rig.bind(old, name) != ""
    assert "nodeName" not in space.get("p")["spec"]
    assert (rig.used_mib(name), space.node_annotation(name, LOCK)) == (0, None)


def test_a_second_filter_or_bind_leaves_a_bound_pod_as_it_is(rig, space):
    name, other = rig.add_node(), rig.add_node()
    created = rig.unscheduled(share(3000))
    assert rig.bind(created, name) == ""
    assert "is already b" in rig.filter(created, other)["Error"]
    assert "is already bound" in rig.bind(created, other)
    assert (rig.used_mib(name), rig.used_mib(other), space.node_annotation(other, LOCK)) == (3000, 0, None)


def test_an_unbound_pod_is_not_charged_from_its_annotations(rig, space):
    name = rig.add_node()
    rig.unscheduled(share(20000, name="forged"))
    forgery = {ALLOCATED: "GPU-a,NVIDIA,20000,0:;", "hami.io/vgpu-node": name}
    space.writer.patch(f"{space.pods}/forged", {"metadata": {"annotations": forgery}})
    space.bind_by_hand(share(1000), name, "GPU-a,NVIDIA,1000,0:;")
    assert eventually(lambda: rig.used_mib(name)) == 1000


@pytest.mark.parametrize("room", ["a pod ends", "a card is added"])
def test_only_the_waiting_pods_that_now_fit_are_woken(rig, space, room):
    name = rig.add_node()
    rig.place(share(20000, name="old"), name)
    for waiting in (share(30000, name="never"), share(20000)):
        assert rig.filter(rig.unscheduled(waiting), name)["NodeNames"] is None
    if room == "a pod ends":
        space.set_phase("old", "Succeeded")
    else:
        space.annotate_node(name, {REGISTER: json.dumps([card(), card("GPU-b")])})
    eventually(lambda: space.get("p")["metadata"]["annotations"]["slicewise.io/retry"])
    assert "annotations" not in space.get("never")["metadata"]


def test_prioritize_and_preempt(rig, space):
    fuller, emptier = rig.add_node(), rig.add_node(card(devmem=9000))
    victim = rig.place(share(20000, name="victim"), fuller)
    asking = rig.unscheduled(share(10000))
    for raw, scores in ((share(2000), [10, 0]), (asking, [0, 0])):
        answer = rig.extender.post("/prioritize", {"Pod": raw, "NodeNames": [fuller, emptier]})
        assert answer == [{"Host": fuller, "Score": scores[0]}, {"Host": emptier, "Score": scores[1]}]

    def kept(*uids):
        victims = {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": 1}
        asked = {"Pod": asking, "NodeNameToMetaVictims": {fuller: victims, emptier: victims}}
        answer = rig.extender.post("/preempt", asked)["NodeNameToMetaVictims"]
        assert all(each == victims for each in answer.values())
        return list(answer)

    assert (kept("someone-else"), kept(victim["metadata"]["uid"])) == ([], [fuller])
    assert rig.used_mib(fuller) == 20000


@pytest.mark.parametrize(
    ("containers", "inits", "value", "booked_mib"),
    [
        pytest.param("-G", "", "GPU-a,NVIDIA,3000,30:;", 3000, id="v2.4, no GPU then GPU"),
        pytest.param("G-", "", "GPU-a,NVIDIA,3000,30:;,,0,0:;", 3000, id="v2.4, a placeholder"),
        pytest.param("GG", "G", "GPU-a,NVIDIA,3000,30:;GPU-a,NVIDIA,1000,0:;", 4000, id="v2.8, init left out"),
        pytest.param("G", "", "GPU-a[1-0],NVIDIA,10240,28:;", 10240, id="v2.5, a MIG slot"),
        pytest.param("G-", "-", ";GPU-a,NVIDIA,3000,30:;;", 3000, id="v2.9, empty segments"),
        pytest.param("-G", "G", "GPU-a,NVIDIA,8000,0:;GPU-a,NVIDIA,3000,30:;", 8000, id="v2.10, shifted segments"),
    ],
)
def test_pods_that_hami_placed_are_counted_from_the_start(rig, space, containers, inits, value, booked_mib):
    def made(make, kinds):
        return [make(f"{make.__name__}{n}", **({"gpu": 1} if kind == "G" else {})) for n, kind in enumerate(kinds)]

    name = rig.add_node()
    space.bind_by_hand(pod(*made(container, containers), inits=made(init, inits)), name, value)
    space.set_phase("p", "Running")
    space.delete("p", grace_s=600)  # HAMi v2.10 would not pick up a terminating pod.
    rig.start_scheduler()
    assert rig.used_mib(name) == booked_mib


def test_a_cordon_takes_effect_at_once(rig, space):
    name = rig.add_node()
    space.annotate_node(name, {"hami.io/device-cordon": "GPU-a"})
    created = rig.unscheduled(share(3000))
    assert eventually(lambda: rig.filter(created, name)["FailedNodes"])[name].startswith("CardCordoned")


def test_a_corrupt_register_closes_its_node_until_it_is_mended(rig, space):
    broken, sound = rig.add_node(), rig.add_node()
    register = space.node_annotation(broken, REGISTER)
    space.annotate_node(broken, {REGISTER: '[{"id": "GPU-a", "devmem": "lots"}]'})
    created = rig.unscheduled(share(3000))
    assert "devmem" in eventually(lambda: rig.filter(created, broken)["FailedNodes"])[broken]
    assert rig.filter(created, broken, sound)["NodeNames"] == [sound]
    space.annotate_node(broken, {REGISTER: register})
    eventually(lambda: rig.filter(created, broken)["NodeNames"])


def test_the_device_config_sets_names_defaults_and_the_memory_factor(rig, tmp_path):
    (tmp_path / "config").write_text(
        "nvidia: {resourceMemoryName: example.com/mem, memoryFactor: 1024, defaultCores: 25}"
    )
    name = rig.add_node()
    rig.start_scheduler("--device-config-file", tmp_path / "config")
    rig.place(pod(container(gpu=1, limits={"example.com/mem": "3"})), name)
    assert rig.assignment("p") == "GPU-a,NVIDIA,3072,25:;"


def test_flags_set_the_policies_and_select_the_nodes(rig, space):
    cards = card("GPU-a"), card("GPU-b")
    first, second, other = (rig.add_node(*cards, labels={"pool": pool}) for pool in "aab")
    space.bind_by_hand(share(1000, name="old"), first, "GPU-a,NVIDIA,1000,0:;")
    rig.start_scheduler(
        "--node-scheduler-policy=spread", "--gpu-scheduler-policy", "binpack", "--node-label-selector=pool=a"
    )
    created = rig.unscheduled(share(3000))
    assert rig.filter(created, first, second)["NodeNames"] == [second]
    assert rig.filter(created, other)["FailedNodes"][other].startswith("node unregistered")
    assert (rig.bind(created, first), rig.assignment("p")) == ("", "GPU-a,NVIDIA,3000,0:;")


@pytest.mark.parametrize("route", ["/filter", "/bind", "/prioritize", "/preempt"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{nonsense", "malformed"),
        (b"[]", "Expected `object`"),
        (b"{}", "missing required field"),
        (b'{"a":' * 10**5, "nested"),
    ],
    ids=["not JSON", "a list", "empty", "deep"],
)
def test_a_malformed_request_is_told_why(release, route, body, cause):
    if route in ("/filter", "/bind"):
        assert cause in release.extender.post(route, body)["Error"]
    else:
        with pytest.raises(HttpError, match=f"400.*{cause}"):
            release.extender.post(route, body)


def test_a_request_that_missed_the_webhook_is_told_what_is_wrong_with_it(rig):
    assert "must be an integer between 0 and 100" in rig.filter(pod(container(gpu=1, percent=150)), "n")["Error"]


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_request_is_refused(release, chunked):
    connection = http.client.HTTPConnection(release.extender.url.removeprefix("http://"), timeout=10)
    if chunked:
        connection.request("POST", "/filter", iter([b" " * 2**20] * 129))
    else:
        connection.request("POST", "/filter", headers={"Content-Length": str(2**40)})  # No body follows.
    assert "limit of 128 MiB" in json.load(connection.getresponse())["Error"]
    connection.close()
    assert release.extender.get("/readyz") == "ok"
