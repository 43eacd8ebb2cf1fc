import base64
import json

import jsonpatch
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.booking import read_booking
from protocol.family import by_name
from protocol.objects import ContainerState, ContainerStatus, Termination
from tests.builders import ALLOCATED, ASSIGNED_NODE, as_pod, aws_pod, container, init, pod, share, sidecar, slices
from vendors.nvidia.family import Nvidia
from vendors.nvidia.settings import NvidiaSettings
from webhook.admission import WebhookSettings
from webhook.routes import review

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ON_N1 = {"key": "metadata.name", "operator": "In", "values": ["n1"]}
PRIVILEGED = {"privileged": True}


def ask(raw, *, version="admission.k8s.io/v1", operation="CREATE", namespace="", webhook=None, **nvidia):
    body = {
        "apiVersion": version,
        "request": {"uid": "u1", "operation": operation, "namespace": namespace, "object": raw},
    }
    settings = WebhookSettings(by_name(Nvidia(NvidiaSettings(**nvidia))), **(webhook or {}))
    answer = review(json.dumps(body).encode(), settings)
    assert (answer["apiVersion"], answer["response"]["uid"]) == (version, "u1")
    return answer["response"]


def admitted(raw, **settings):
    response = ask(raw, **settings)
    assert response["allowed"], response
    return jsonpatch.apply_patch(raw, json.loads(base64.b64decode(response.get("patch", "W10="))))


def first_container(raw, **settings):
    return admitted(raw, **settings)["spec"]["containers"][0]


@pytest.mark.parametrize("version", ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"])
@pytest.mark.parametrize("given_name", [None, "default-scheduler"])
def test_a_gpu_pod_gets_our_scheduler_and_nothing_else(version, given_name):
    raw = share(3000, cores=30, futureField={"kept": True}, **({"schedulerName": given_name} if given_name else {}))
    assert admitted(raw, version=version) == {**raw, "spec": {**raw["spec"], "schedulerName": "hami-scheduler"}}


@pytest.mark.parametrize(
    ("raw", "options"),
    [
        pytest.param(pod(container(securityContext=PRIVILEGED), nodeName="n1"), {}, id="no GPU"),
        pytest.param(pod(container(mem=3000), schedulerName="volcano"), {}, id="another scheduler's"),
        pytest.param(
            share(3000, schedulerName="default-scheduler"),
            {"webhook": {"take_over_default_scheduler": False}},
            id="the default scheduler's, if told so",
        ),
        pytest.param(pod(container(mem=3000)), {"default_count": 0}, id="no default count"),
        pytest.param(share(3000, annotations={ALLOCATED: "x"}), {"operation": "UPDATE"}, id="an update"),
        pytest.param(
            share(3000, annotations={"kubernetes.io/config.mirror": "x"}, nodeName="n1"), {}, id="a mirror pod"
        ),
    ],
)
def test_pods_that_are_left_alone(raw, options):
    assert admitted(raw, **options) == raw


@pytest.mark.parametrize(
    ("asks", "completed"),
    [
        ({"mem": "3k"}, {"gpu": 1, "mem": "3k"}),
        ({"cores": 30}, {"gpu": 1, "cores": 30}),
        ({"percent": 50}, {"gpu": 1, "percent": 50}),
        ({"gpu": 2}, {"gpu": 2, "cores": 100}),
        ({"percent": 100}, {"gpu": 1, "percent": 100, "cores": 100}),
        ({"gpu": 1, "cores": 0}, {"gpu": 1, "cores": 0}),
        ({"gpu": 0}, {"gpu": 0}),
        ({"gpu": 1, "mem": "4Gi"}, {"gpu": 1, "mem": 4096}),
        ({"gpu": 1, "mem": "1G"}, {"gpu": 1, "mem": 954}),
        ({"gpu": 1, "mem": 999_999}, {"gpu": 1, "mem": 999_999}),
        ({"gpu": 1, "mem": "1e6"}, {"gpu": 1, "mem": 1}),
    ],
    ids=str,
)
def test_requests_are_completed_in_every_kind_of_container(asks, completed):
    spec = admitted(pod(container(**asks), inits=[init(**asks)]))["spec"]
    assert (spec["initContainers"], spec["containers"]) == ([init(**completed)], [container(**completed)])


def test_bytes_are_rewritten_in_requests_too_and_with_a_warning():
    raw = share("512Mi")
    resources = raw["spec"]["containers"][0]["resources"]
    resources["requests"] = dict(resources["limits"])
    assert first_container(raw)["resources"]["requests"]["nvidia.com/gpumem"] == "512"
    assert first_container(raw, memory_factor=100)["resources"]["limits"]["nvidia.com/gpumem"] == "6"
    assert ask(raw)["warnings"] == [
        "container main: nvidia.com/gpumem 512Mi was read as bytes and rewritten as 512 (512 MiB)"
    ]


@pytest.mark.parametrize(
    ("raw", "code", "message"),
    [
        (pod(), 403, "pod has no containers"),
        (
            pod(container(percent=101)),
            500,
            "invalid nvidia.com/gpumem-percentage value 101 in container main: must be an integer between 0 and 100",
        ),
        (pod(container(), inits=[init(percent=-1)]), 500, "value -1 in container init"),
        (share("4096m"), 500, "the suffix m means thousandths, so write 4096"),
        (share("1.5"), 500, "must be a whole number of MiB"),
        (share("2Ti"), 500, "is more than any card has"),
        (share("9e99"), 500, "is more than any card has"),
        (share(1000, gpu="500m"), 500, "invalid nvidia.com/gpu value 500m"),
        (share(1000, annotations={"hami.io/device-scoring-weights": "slot=1"}), 500, "slot=1,core=1,memory=3"),
        (pod(*(container(f"c{n}", gpu=1, mem=100) for n in range(129))), 500, "the limit is 128"),
        (pod(container(mem=2000, securityContext=PRIVILEGED)), 403, "container main is privileged"),
        (pod(container(gpu=1), container("other", securityContext=PRIVILEGED)), 403, "container other is privileged"),
        ({"spec": {"containers": "none"}}, 400, "the pod cannot be decoded: Expected `array | null`, got `str`"),
        (None, 400, "the pod cannot be decoded"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(raw, code, message):
    response = ask(raw)
    assert (response["allowed"], response["status"]["code"]) == (False, code)
    assert message in response["status"]["message"]


@pytest.mark.parametrize(
    "body", [b"", b"\xff", b"{}", b'{"apiVersion":"v9","request":{}}', b'{"a":' * 100_000], ids=len
)
def test_a_malformed_review_is_refused(body):
    response = review(body, WebhookSettings(by_name(Nvidia())))["response"]
    assert (response["allowed"], response["status"]["code"]) == (False, 400)


def test_the_operator_can_allow_privileged_pods():
    assert ask(pod(container(gpu=1, securityContext=PRIVILEGED)), webhook={"allow_privileged": True})["allowed"]


@pytest.mark.parametrize(
    ("raw", "warning"),
    [
        (share(3), "3000m means 3"),
        (share(1000, cores=200), "counts as 100"),
        (share(1000, gpu=0), "it gets no GPU"),
        (share(1000, annotations={"hami.io/node-scheduler-policy": "Spread"}), "'Spread' acts as binpack"),
        (share(1000, annotations={"hami.io/gpu-scheduler-policy": "binpak"}), "'binpak' has no effect"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_likely_mistakes_get_a_warning(raw, warning):
    [given_warning] = ask(raw)["warnings"]
    assert warning in given_warning


def test_variables_are_set_once_and_the_user_s_others_are_kept():
    mine = {"name": "MINE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    stale = {"name": "CUDA_TASK_PRIORITY", "value": "0"}
    assert first_container(pod(container(gpu=1, priority=1, env=[stale, mine, stale])), core_policy="force")["env"] == [
        mine,
        {"name": "CUDA_TASK_PRIORITY", "value": "1"},
        {"name": "GPU_CORE_UTILIZATION_POLICY", "value": "force"},
    ]


@pytest.mark.parametrize(("asks", "values"), [({}, ["void"]), ({"gpu": 0}, ["void"]), ({"gpu": 1}, [])], ids=str)
def test_a_container_cannot_choose_its_own_cards(asks, values):
    raw = pod(container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}], **asks))
    assert [each["value"] for each in first_container(raw, overwrite_env=True)["env"]] == values


@pytest.mark.parametrize(
    ("raw", "expected"),
    [(share(1000), "nvidia"), (share(1000, runtimeClassName="kata"), "kata"), (pod(container()), None)],
)
def test_gpu_pods_without_a_runtime_class_get_the_configured_one(raw, expected):
    assert admitted(raw, runtime_class="nvidia")["spec"].get("runtimeClassName") == expected


@pytest.mark.parametrize("scheduler", ["default-scheduler", "volcano"])
def test_forged_annotations_are_stripped(scheduler):
    annotations = {ALLOCATED: "GPU-a,NVIDIA,1,0:;", ASSIGNED_NODE: "n1", "mine": "kept"}
    raw = pod(container(), annotations=annotations, labels={ASSIGNED_NODE: "n1"}, schedulerName=scheduler)
    assert admitted(raw)["metadata"] == {"name": "p", "annotations": {"mine": "kept"}, "labels": {}}


@pytest.mark.parametrize("affinity", [None, {"podAffinity": {}}, {"nodeAffinity": {}}], ids=str)
def test_node_name_becomes_a_required_affinity(affinity):
    raw = share(1000, nodeName="n1", **({"affinity": affinity} if affinity else {}))
    spec = admitted(raw)["spec"]
    assert "nodeName" not in spec
    assert spec["affinity"] == {
        **(affinity or {}),
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [ON_N1]}]}},
    }
    assert "spec.nodeName was rewritten" in ask(raw)["warnings"][0]


def test_node_name_narrows_each_of_the_pod_s_own_terms():
    zone, other = {"key": "zone", "operator": "Exists"}, {"key": "metadata.name", "operator": "NotIn", "values": ["n9"]}
    affinity = {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [zone]}, {"matchFields": [other]}]}}
    }
    spec = admitted(share(1000, nodeName="n1", affinity=affinity))["spec"]
    assert spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] == [
        {"matchExpressions": [zone], "matchFields": [ON_N1]},
        {"matchFields": [other, ON_N1]},
    ]


variables = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["A", "NVIDIA_VISIBLE_DEVICES", "CUDA_TASK_PRIORITY"]),
        "value": st.sampled_from(["1", "void"]),
    }
)
containers = st.fixed_dictionaries(
    {},
    optional={
        "gpu": st.integers(0, 2),
        "mem": st.sampled_from([0, "3k", "4Gi"]),
        "percent": st.sampled_from([0, 50, 100]),
        "cores": st.integers(0, 200),
        "priority": st.integers(0, 1),
        "env": st.lists(variables, max_size=3),
    },
).map(lambda fields: container(**fields))
operator_settings = st.fixed_dictionaries(
    {},
    optional={
        "overwrite_env": st.booleans(),
        "core_policy": st.just("force"),
        "default_count": st.integers(0, 2),
        "memory_factor": st.just(1024),
        "runtime_class": st.just("nvidia"),
    },
)


@given(st.lists(containers, min_size=1, max_size=3), st.lists(containers, max_size=2), st.booleans(), operator_settings)
def test_admitting_an_admitted_pod_changes_nothing(apps, inits, pinned, settings):
    raw = pod(*apps, inits=inits, annotations={ALLOCATED: "x"}, **({"nodeName": "n1"} if pinned else {}))
    assert "patch" not in ask(admitted(raw, **settings), **settings)


def test_a_pod_with_aws_s_shares_gets_only_our_scheduler():
    raw = aws_pod(2)
    assert admitted(raw, overwrite_env=True) == {**raw, "spec": {**raw["spec"], "schedulerName": "hami-scheduler"}}
    assert admitted(raw, fraction_resource="") == raw
    refusal = ask(pod(container(vgpu=2, mem=1000)))
    assert (refusal["allowed"], "it sizes the share by itself" in refusal["status"]["message"]) == (False, True)


def test_what_is_remembered_of_one_pod_changes_no_later_answer():
    own_variable = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    pods = [
        pod(container(mem="4Gi")),
        pod(container(mem="4Gi"), nodeName="n1"),
        pod(container(mem="4Gi", env=own_variable)),
        pod(container("first"), container(mem="4Gi")),
    ]
    settings = WebhookSettings(by_name(Nvidia()))
    for raw in pods * 2:
        body = json.dumps({"request": {"uid": "u1", "object": raw}}).encode()
        assert review(body, settings)["response"] == ask(raw)


@pytest.mark.parametrize(
    "asks",
    [
        {"gpu": 0},
        {"vgpu": 0},
        {"mem": 0},
        {"gpu": 0, "mem": 0, "cores": 0, "percent": 0, "priority": 0},
        {"limits": {"nvidia.com/mig-1g.5gb": "0"}},
        {"limits": {"example.com/gpu": "0"}},
    ],
    ids=str,
)
def test_a_pod_that_asks_for_0_is_left_as_it_is(asks):
    settings = {"runtime_class": "nvidia", "core_policy": "force", "aliases": frozenset({"example.com/gpu"})}
    assert ask(pod(container(**asks), nodeName="n1"), **settings) == {"uid": "u1", "allowed": True}


def test_a_share_of_0_cards_gets_our_scheduler_but_no_runtime_class():
    raw = share(2000, gpu=0)
    assert admitted(raw, runtime_class="nvidia")["spec"] == {**raw["spec"], "schedulerName": "hami-scheduler"}


def test_a_limit_range_s_zeros_do_not_spoil_a_request_by_profile():
    raw = pod(container(gpu=0, mem=0, limits={"nvidia.com/mig-1g.5gb": "2"}))
    assert first_container(raw)["resources"]["limits"]["nvidia.com/gpu"] == "2"


def test_the_runtime_class_shows_no_card_to_the_pod_s_other_containers():
    chosen = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    hidden = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    raw = pod(container(gpu=1), container("exporter", env=chosen), inits=[init(), sidecar()])

    def variables_of(**settings):
        spec = admitted(raw, **settings)["spec"]
        return [entry.get("env") for entry in (*spec["initContainers"], *spec["containers"])]

    assert variables_of(runtime_class="nvidia") == [hidden, hidden, None, chosen]
    assert variables_of() == [None, None, None, chosen]


@pytest.mark.parametrize("resource", ["nvidia.com/mig-1g.5gb", "nvidia.com/gpu.shared", "k8s.amazonaws.com/vgpu"])
def test_cards_that_another_plugin_gives_are_not_hidden(resource):
    raw = pod(container(limits={resource: "1"}))
    assert admitted(raw, overwrite_env=True, serves_mig_names=False, fraction_resource="") == raw


@pytest.mark.parametrize(("listed", "allowed"), [({"hub"}, True), ({"*"}, True), ({"other"}, False)], ids=str)
def test_privileged_pods_can_be_allowed_by_namespace(listed, allowed):
    notebook = pod(container(mem=2000), inits=[init("block-cloud-metadata", securityContext=PRIVILEGED)])
    response = ask(notebook, namespace="hub", webhook={"privileged_namespaces": frozenset(listed)})
    assert response["allowed"] is allowed
    assert allowed or "add namespace hub to scheduler.allowPrivilegedNamespaces" in response["status"]["message"]


def test_a_pod_in_a_group_that_we_cannot_read_is_warned_if_it_is_ours():
    group = {"workloadRef": {"name": "w"}}
    for raw in (share(1000, **group), slices("1g.5gb", schedulerName="hami-scheduler", **group)):
        [warning] = ask(raw)["warnings"]
        assert "may not start all or nothing" in warning
    for raw in (pod(container(), **group), share(1000, schedulerName="volcano", **group)):
        assert "warnings" not in ask(raw)


@pytest.mark.parametrize(("action", "booked_mib"), [("Restart", 1000), ("RestartAllContainers", 9000)])
def test_a_pod_that_can_restart_its_init_containers_keeps_their_room(action, booked_mib):
    rules = [{"action": action, "exitCodes": {"operator": "In", "values": [42]}}]
    raw = pod(
        container(gpu=1, mem=1000, restartPolicyRules=rules),
        inits=[init(gpu=1, mem=9000)],
        annotations={ALLOCATED: "GPU-a,NVIDIA,9000,0:;GPU-a,NVIDIA,1000,0:;"},
    )
    running = as_pod(raw, phase="Running")
    running.status.init_container_statuses = [ContainerStatus("init", ContainerState(Termination(0)))]
    booking = read_booking(running, by_name(Nvidia()), release_init_early=True)
    assert booking.loads["GPU-a"].memory_mib == booked_mib
