import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.builders import LOCK, card, container, init, pod, share, sidecar
from tests.cluster import eventually, samples

MEMORY, CORES = "limits.nvidia.com/gpumem", "limits.nvidia.com/gpucores"
OPT_OUT = {"labels": {"hami.io/webhook": "ignore"}, "schedulerName": "hami-scheduler"}


class Quotas:
    def __init__(self, space):
        self.api, self.path = space.api, f"/api/v1/namespaces/{space.name}/resourcequotas"

    def add(self, hard, *, name="q", **spec):
        self.api.post(self.path, {"metadata": {"name": name}, "spec": {"hard": hard, **spec}})
        eventually(lambda: self.used(name).keys() >= hard.keys())

    def used(self, name="q"):
        return self.api.get(f"{self.path}/{name}")["status"].get("used", {})


@pytest.fixture
def quotas(space):
    return Quotas(space)


def test_a_request_counts_once_per_card_and_a_percentage_as_what_it_comes_to(rig, space, quotas):
    rig.add_node(card("GPU-a"), card("GPU-b"))
    quotas.add({MEMORY: "10k"})
    numbers = "asks for 12000, and 10000 is left; quota q limits nvidia.com/gpumem to 10000, and 0 is used"
    assert f"exceeding resource quota: ResourceQuotaNotFit: {numbers}" in space.refusal(
        lambda: rig.submit(share(6000, gpu=2))
    )
    rig.submit(pod(container(percent=50)))
    space.waiting_event("p", numbers)


def test_a_percentage_goes_to_the_card_that_the_quota_can_afford(rig, quotas):
    name = rig.add_node(card("GPU-small", devmem=16000), card("GPU-large"))
    quotas.add({MEMORY: "10k"})
    rig.place(pod(container(gpu=1, percent=50)), name)
    assert rig.assignment("p") == "GPU-small,NVIDIA,8000,0:;"


@pytest.mark.parametrize("soft", [False, True], ids=["reserved at the filter", "checked at the bind"])
def test_of_two_pods_at_once_exactly_one_runs_and_the_other_follows_it(rig, space, quotas, soft):
    rig.start_nodes("1xA30", "1xA30")
    quotas.add({MEMORY: "10k"})
    spread = [{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}]
    with ThreadPoolExecutor(2) as pool:
        options = {**OPT_OUT, "topologySpreadConstraints": spread if soft else []}
        list(pool.map(lambda name: rig.submit(share(6000, name=name, **options)), "ab"))
    [first] = eventually(lambda: [name for name in "ab" if space.get(name)["status"]["phase"] == "Running"])
    second = "ab".replace(first, "")
    space.waiting_event(
        second, "asks for 6000, and 4000 is left; quota q limits nvidia.com/gpumem to 10000, and 6000 is used"
    )
    space.set_phase(first, "Succeeded")
    space.running(second)


def test_use_is_shown_in_the_status_and_freed_exactly_once(rig, space, quotas):
    name = rig.add_node()
    rig.place(share(1000, name="stays"), name)
    space.annotate_node(name, {LOCK: None})
    quotas.add({MEMORY: "20k", CORES: "100", "pods": "10"})
    rig.place(share(3001, cores=30), name)
    eventually(lambda: quotas.used() == {MEMORY: "4001", CORES: "30", "pods": "2"})
    assert samples(rig.metrics, "hami_resource_quota_used", namespace=space.name, limit="20000") == [4001]
    space.set_phase("p", "Succeeded")
    eventually(lambda: quotas.used()[MEMORY] == "1k")
    space.delete("p")
    eventually(lambda: quotas.used() == {MEMORY: "1k", CORES: "0", "pods": "1"})
    assert rig.used_mib(name) == 1000


def test_an_unused_reservation_lapses_with_its_quota_charge_and_wakes_who_waits(rig, space, quotas):
    name = rig.add_node()
    quotas.add({MEMORY: "10k"})
    created = rig.unscheduled(share("6e3"))
    assert all(rig.filter(created, name)["NodeNames"] for _ in range(6))
    eventually(lambda: quotas.used()[MEMORY] == "6k")
    assert rig.filter(rig.unscheduled(share(6000, name="waits")), name)["NodeNames"] is None
    eventually(lambda: quotas.used()[MEMORY] == "0" and rig.used_mib(name) == 0)
    eventually(lambda: space.get("waits")["metadata"]["annotations"]["slicewise.io/retry"])


def test_every_quota_of_a_namespace_holds_and_deleting_one_lifts_only_that_one(rig, space, quotas):
    name = rig.add_node()
    for quota, hard in (("tight", {MEMORY: "1k"}), ("cores", {CORES: "0"}), ("loose", {MEMORY: "9k"})):
        quotas.add(hard, name=quota)
    plain, with_cores = rig.unscheduled(share(2000)), rig.unscheduled(share(500, cores=10, name="cores"))
    assert "quota tight limits" in rig.filter(plain, name)["FailedNodes"][name]
    space.api.delete(f"{quotas.path}/tight")
    eventually(lambda: space.get("p")["metadata"]["annotations"]["slicewise.io/retry"])
    assert rig.filter(plain, name)["NodeNames"] == [name]
    assert "quota cores limits nvidia.com/gpucores to 0" in rig.filter(with_cores, name)["FailedNodes"][name]


OTHER_NAMESPACE = {"labelSelector": {}, "topologyKey": "zone", "namespaces": ["other"]}


@pytest.mark.parametrize(
    ("rule", "covered"),
    [
        ({"scopeName": "Terminating"}, ["deadline"]),
        ({"scopeName": "NotTerminating"}, ["plain", "cpu", "critical", "cross"]),
        ({"scopeName": "NotBestEffort"}, ["cpu"]),
        ({"scopeName": "BestEffort"}, ["plain", "deadline", "critical", "cross"]),
        ({"scopeName": "CrossNamespacePodAffinity"}, ["cross"]),
        ({"scopeName": "PriorityClass"}, ["critical"]),
        ({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]}, ["critical"]),
        (
            {"scopeName": "PriorityClass", "operator": "NotIn", "values": ["system-node-critical"]},
            ["plain", "deadline", "cpu", "cross"],
        ),
        ({"scopeName": "PriorityClass", "operator": "DoesNotExist"}, ["plain", "deadline", "cpu", "cross"]),
    ],
    ids=lambda value: "-".join(value.values())[:40] if isinstance(value, dict) and "values" not in value else None,
)
def test_scopes_cover_the_pods_that_kubernetes_own_quota_would(space, quotas, rule, covered):
    anti_affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [OTHER_NAMESPACE]}}
    pods = {
        "plain": share(1000),
        "deadline": share(1000, activeDeadlineSeconds=60),
        "cpu": pod(container(mem=1000, limits={"cpu": "1"})),
        "critical": share(1000, priorityClassName="system-node-critical"),
        "cross": share(1000, affinity=anti_affinity),
    }

    def refused(cause):
        return [
            name
            for name, raw in pods.items()
            if cause in space.refusal(lambda raw=raw: space.api.post(f"{space.pods}?dryRun=All", raw))
        ]

    selector = {"matchExpressions": [{"operator": "Exists", **rule}]}
    quotas.add({"pods": "0"}, name="theirs", scopeSelector=selector)
    eventually(lambda: refused("exceeded quota: theirs") == covered)
    quotas.add({MEMORY: "0"}, scopeSelector=selector)
    assert refused("exceeding resource quota") == covered


def test_adding_a_deadline_to_a_running_pod_does_not_move_its_charge(rig, space, quotas):
    name = rig.add_node()
    quotas.add({MEMORY: "10k"}, scopes=["NotTerminating"])
    rig.place(share(6000, name="first"), name)
    space.api.patch(f"{space.pods}/first", {"spec": {"activeDeadlineSeconds": 10**9}})
    rig.start_scheduler()
    assert "6000 is used" in rig.filter(rig.unscheduled(share(6000)), name)["FailedNodes"][name]


@pytest.mark.parametrize(("flag", "after_mib"), [("false", 14000), ("true", 10000)])
def test_an_init_container_s_room_is_released_early_only_on_request(rig, space, quotas, flag, after_mib):
    name = rig.add_node()
    quotas.add({MEMORY: "20k"})
    rig.start_scheduler(f"--release-init-early={flag}")
    rig.place(pod(container(gpu=1, mem=6000), inits=[sidecar(gpu=1, mem=4000), init(gpu=1, mem=10000)]), name)
    assert rig.used_mib(name) == 14000

    common = {"ready": False, "restartCount": 0, "image": "", "imageID": ""}
    statuses = [
        {"name": each, "state": {"terminated": {"exitCode": code}}, **common}
        for each, code in (("sidecar", 1), ("init", 0))
    ]
    space.api.patch(f"{space.pods}/p/status", {"status": {"initContainerStatuses": statuses}})
    space.bind_by_hand(share(1, name="marker"), name, "GPU-a,NVIDIA,1,0:;")  # Seen after the status, on the same watch.
    assert eventually(lambda: (used := rig.used_mib(name)) % 2 and used) == after_mib + 1
    assert samples(rig.metrics, "hami_resource_quota_used", namespace=space.name) == [after_mib + 1]


def test_a_quota_in_bytes_limits_pods_in_bytes(rig, space, quotas):
    name = rig.add_node()
    quotas.add({MEMORY: "8Gi"})
    for each in "ab":
        rig.place(share("4Gi", name=each), name)
        space.annotate_node(name, {LOCK: None})
    assert "ResourceQuotaNotFit" in space.refusal(lambda: rig.submit(share("4Gi")))
    eventually(lambda: quotas.used()[MEMORY] == "8Gi")


@pytest.mark.parametrize("hard", [{"requests.nvidia.com/gpumem": "30000"}, {"limits.nvidia.com/gpu": "1"}], ids=str)
def test_other_spellings_of_a_quota_hold_whole_cards_too_and_are_shown(rig, space, quotas, hard):
    name = rig.add_node(card("GPU-a"), card("GPU-b"))
    first, second = (rig.unscheduled(pod(container(gpu=1), name=each)) for each in "ab")
    quotas.add(hard)
    assert (rig.filter(first, name)["NodeNames"], rig.bind(first, name)) == ([name], "")
    eventually(lambda: "ResourceQuotaNotFit" in rig.filter(second, name)["FailedNodes"][name])
    [(key, limit)] = hard.items()
    assert re.search(rf"q +{key.partition('.')[2]} +\d+ / {limit}\n", rig.tool("top"))
