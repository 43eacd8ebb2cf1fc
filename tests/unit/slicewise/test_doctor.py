"""The doctor's checks that are a function of a few objects. Those that need Kubernetes are in tests/integration."""

import asyncio
import json

import msgspec
import pytest

from kube.api import ApiError
from protocol.codecs.partitions import Partition, Placement, State, encode_existing
from scheduler.settings import SchedulerSettings
from slicewise.cli.tables.wide import wide_table
from slicewise.cluster.report import describe_cluster
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.hami.leftovers import check_leftovers
from slicewise.diagnosis.hami.settings import check_node_config, check_privileged
from slicewise.diagnosis.nodes.competitors import check_competitors
from slicewise.diagnosis.nodes.faults import check_faults
from slicewise.diagnosis.nodes.health import check_plugins
from slicewise.diagnosis.release.device_classes import mapped_resources, why_stopped
from slicewise.diagnosis.release.version import check_version
from slicewise.diagnosis.release.webhook import check_webhook
from slicewise.diagnosis.release.workloads import check_workloads
from tests.builders import ALLOCATED, REGISTER, as_node, as_pod, card, container, node, pod, share
from tests.unit.ledgers import SETTINGS
from tests.unit.placement.test_mig_placement import mig_cards

DEPLOYMENTS = "/apis/apps/v1/deployments"
NO_LIBCUDA = "there is no libcuda under /; set devicePlugin.nvidiaDriverRoot"


class Answers:
    """What an API server would say that a test cannot make a real one say, such as another release's version."""

    def __init__(self, by_path):
        self._by_path = by_path

    async def get(self, path, record, query=None):
        if (answer := await self.find(path, record)) is None:
            raise ApiError("not found", status=404)
        return answer

    async def find(self, path, record):
        if (answer := self._by_path.get(path)) is None:
            return None
        return msgspec.convert({"items": answer} if isinstance(answer, list) else answer, record)


def findings(check):
    async def collect():
        return [finding async for finding in check]

    return asyncio.run(collect())


def cluster_of(*nodes):
    cluster = Cluster(SchedulerSettings(SETTINGS.families))
    for raw in nodes:
        cluster.put_node(as_node(raw))
    return cluster


def status(**fields):
    return {"slicewise.io/node-agent": json.dumps({"version": 1, **fields})}


def withdrawn(card_id, fault):
    return card(card_id, health=False, slicewise={"version": 1, "fault": fault})


def scheduler(*args, image="kube-scheduler"):
    containers = [{"name": "extender", "args": list(args)}, {"name": "kube-scheduler", "image": image}]
    return {DEPLOYMENTS: [{"spec": {"template": {"spec": {"containers": containers}}}}]}


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        pytest.param(node(card(), annotations=status(families={"NVIDIA": {"strategy": "cdi-cri"}})), [], id="sound"),
        pytest.param(
            node(labels={"gpu": "on"}, annotations=status(families={"NVIDIA": {"fault": NO_LIBCUDA}})),
            [("node n1 serves no NVIDIA device: there is no libcuda under /", "set devicePlugin.nvidiaDriverRoot")],
            id="no register",
        ),
        pytest.param(
            node(
                withdrawn("GPU-a", NO_LIBCUDA),
                withdrawn("GPU-b", NO_LIBCUDA),
                annotations=status(families={"NVIDIA": {"fault": NO_LIBCUDA}}),
            ),
            [("node n1 serves no NVIDIA device: there is no libcuda under /", "set devicePlugin.nvidiaDriverRoot")],
            id="a node's fault is told once",
        ),
        pytest.param(
            node(withdrawn("GPU-a", "no server; read its log; then wait"), withdrawn("GPU-b", "Xid 79"), card("GPU-c")),
            [
                ("card GPU-a of node n1 is withdrawn: no server", "read its log; then wait"),
                ("card GPU-b of node n1 is withdrawn: Xid 79", "mend or reset the card"),
            ],
            id="cards",
        ),
        pytest.param(
            node(card(), annotations=status(families={"NVIDIA": {"warning": "old; renew"}}, config_problem="bad; fix")),
            [("pods may fail on node n1: old", "renew"), ("on node n1: bad", "fix")],
            id="a warning, and a config",
        ),
    ],
)
def test_a_node_that_cannot_serve_is_named_with_cause_and_cure(raw, expected):
    cluster = cluster_of(raw)
    assert [*check_faults(cluster), *check_plugins(cluster)] == expected


def test_a_mig_node_of_an_older_hami_is_to_be_moved_first():
    register = "GPU-a,10,40960,100,NVIDIA-NVIDIA A100-PCIE-40GB,0,true,0,mig:"
    cluster = cluster_of(node(annotations={REGISTER: register}, allocatable={"nvidia.com/gpu": "10"}))
    assert [finding.cure for finding in check_faults(cluster)] == ["move this node to our device plugin first"]
    table = "\n".join(wide_table(describe_cluster(cluster)["nodes"]))
    assert " 0 / 40960 " in table
    assert "n1: no request fits" in table
    assert "move this node to our device plugin first" in table


@pytest.mark.parametrize("state", [State.FOREIGN, State.IN_USE])
def test_instances_that_another_plugin_left_are_named(state):
    left = encode_existing([Partition("GPU-0", "1g.5gb", Placement(start, 1), state=state) for start in range(7)])
    cluster = cluster_of(node(*mig_cards("A100-40GB"), annotations={"slicewise.io/node-nvidia-slices": left}))
    if state is State.FOREIGN:
        [(problem, cure)] = check_faults(cluster)
        assert "GPU-0 of node n1 has 7 MIG instances that we did not make (1g.5gb)" in problem
        assert "devicePlugin.mig.destroyForeign=true" in cure
    else:
        assert list(check_faults(cluster)) == []


@pytest.mark.parametrize(
    ("resource", "amount", "is_named"),
    [
        ("k8s.amazonaws.com/vgpu", "10", True),
        ("nvidia.com/gpu", "1", False),
        ("nvidia.com/gpu", "0", False),
        ("nvidia.com/mig-1g.5gb", "7", False),
    ],
)
def test_a_resource_of_ours_that_only_another_plugin_serves_is_named(resource, amount, is_named):
    cluster = cluster_of(node(card()), node(name="theirs", allocatable={resource: amount}))
    expected = f"another plugin serves {resource} on 1 node, such as theirs, where we place no pod that asks for it"
    assert [finding.problem for finding in check_competitors(cluster)] == ([expected] if is_named else [])


@pytest.mark.parametrize(
    ("server", "tag", "problem"),
    [
        ({"gitVersion": "v1.34.3-eks-1234"}, "v1.34.9", ""),
        ({"gitVersion": "v1.34.3+k3s1"}, "v1.33.0@sha256:1", ""),
        ({"gitVersion": "v1.34.3"}, "custom", ""),
        ({"gitVersion": "v1.34.3"}, "v1.36.0@sha256:1", "is newer than the API server's 1.34"),
        ({"gitVersion": "v1.34.3-gke.100"}, "v1.32.5", "more than one release older"),
        ({"gitVersion": "v1.34.3", "emulationMinor": "33"}, "v1.34.3", "is newer than the API server's 1.33"),
        ({"gitVersion": "v1.34.3"}, "", "has no tag"),
    ],
)
def test_kube_scheduler_s_release_must_suit_the_api_server_s(server, tag, problem):
    api = Answers({"/version": server, **scheduler(image=f"mirror:5000/kube-scheduler:{tag}")})
    found = findings(check_version(api))
    assert [problem in finding.problem for finding in found] == ([True] if problem else [])
    assert all(finding.cure.endswith(("tag=v1.34.3", "tag=v1.33.0")) for finding in found)


@pytest.mark.parametrize(
    ("resource", "disabled", "is_named"),
    [
        ("nvidia.com/gpu", [], True),
        ("nvidia.com/gpu", [{"name": "DynamicResources"}], False),
        ("amd.com/gpu", [], False),
    ],
)
def test_a_device_class_that_maps_our_resource_is_named(resource, disabled, is_named):
    profile = {"schedulerName": "ours", "plugins": {"multiPoint": {"disabled": disabled}}}
    api = Answers(
        {
            "/apis/resource.k8s.io": {"preferredVersion": {"version": "v1"}},
            "/apis/resource.k8s.io/v1/deviceclasses": [{"spec": {"extendedResourceName": resource}}, {"spec": {}}],
            "/api/v1/configmaps": [{"data": {"config.yaml": json.dumps({"profiles": [profile]})}}],
        }
    )
    mapped = asyncio.run(mapped_resources(api, SETTINGS.families, scheduler_name="ours"))
    assert bool(why_stopped(as_pod(share(1000)), SETTINGS.families, mapped)) is is_named
    assert why_stopped(as_pod(pod(container(vgpu=1))), SETTINGS.families, mapped) is None


@pytest.mark.parametrize(("args", "count"), [(["--webhook-configuration=w"], 1), ([], 0)], ids=["lost", "turned off"])
def test_a_webhook_that_was_turned_off_is_not_missed(args, count):
    check = check_webhook(Answers(scheduler(*args)), namespace="n", resource="nvidia.com/gpu", scheduler_name="s")
    assert len(findings(check)) == count


@pytest.mark.parametrize(
    ("args", "count"), [([], 1), (["--allow-privileged=true"], 0), (["--allow-privileged-namespaces=a,default"], 0)]
)
def test_a_privileged_gpu_pod_is_named_unless_it_is_allowed(args, count):
    cluster = cluster_of()
    cluster.put_pod(as_pod(pod(container(gpu=1, securityContext={"privileged": True}), annotations={ALLOCATED: "x"})))
    assert len(findings(check_privileged(Answers(scheduler(*args)), cluster))) == count


def test_other_vendors_are_named_and_nothing_is_called_left_while_hami_is_installed():
    annotations = {"hami.io/node-register-Ascend910B": "[]", "hami.io/node-handshake-Ascend910B": "Reported"}
    cluster = cluster_of(node(annotations=annotations), node(name="n2", annotations={"hami.io/node-handshake": "x"}))
    [(problem, _)] = findings(check_leftovers(Answers(scheduler()), cluster, scheduler_name="s"))
    assert problem == "hami.io/node-register-Ascend910B lists devices that we do not serve, on 1 node such as n1"


def waiting(reason, **fields):
    return {"containerStatuses": [{"name": "c", "state": {"waiting": {"reason": reason}}, **fields}]}


@pytest.mark.parametrize(
    ("pod_status", "event", "cure"),
    [
        (waiting("ContainerCreating"), "", None),
        (waiting("ContainerCreating"), 'no runtime for "nvidia" is configured', "configure NVIDIA's container toolkit"),
        (waiting("ContainerCreating"), "hostPath type check failed: /x is not a directory", "devicePlugin.pluginPath"),
        (waiting("ErrImagePull", name="kube-scheduler"), "", "scheduler.kubeScheduler.image"),
        (waiting("CrashLoopBackOff", lastState={"terminated": {"reason": "OOMKilled"}}), "", "raise its memory limit"),
        (waiting("CrashLoopBackOff", lastState={"terminated": {"exitCode": 2}}), "", "logs -n ns p -c c --previous"),
        ({"conditions": [{"type": "PodScheduled", "status": "False"}]}, "", "change its nodeSelector"),
    ],
)
def test_a_pod_of_ours_that_does_not_start_gets_the_cure_for_its_cause(pod_status, event, cure):
    stuck = {"metadata": {"namespace": "ns", "name": "p", "uid": "u"}, "spec": {"nodeName": "n1"}}
    events = [{"involvedObject": {"uid": "u"}, "reason": "FailedCreatePodSandBox", "message": event}]
    api = Answers(
        {
            "/api/v1/pods": [{**stuck, "status": {"phase": "Pending", **pod_status}}],
            "/api/v1/namespaces/ns/events": events,
        }
    )
    assert [cure in finding.cure for finding in findings(check_workloads(api))] == ([True] if cure else [])


def test_an_external_node_config_is_read_as_people_save_it():
    entry = '{"Name": "N1", "filterdevices": {"index": [1]}, "devicememoryscaling": 2.0}'
    volume = {"name": "deviceconfig", "configMap": {"name": "mine"}}

    class OnlyHami(Answers):
        async def get(self, path, record, query=None):
            is_ours = "slicewise" in (query or {}).get("labelSelector", "")
            return await super().get("nowhere" if is_ours else path, record)

    plugin = {"metadata": {"namespace": "ns"}, "spec": {"template": {"spec": {"volumes": [volume]}}}}
    saved = {"data": {"config.json": f'\ufeff{{\r\n\t"nodeconfig": [{entry}]\r\n}}'}}
    api = OnlyHami({"/apis/apps/v1/daemonsets": [plugin], "/api/v1/namespaces/ns/configmaps/mine": saved})
    [(problem, _)] = findings(check_node_config(api, cluster_of(node(card()))))
    assert "hides card 1 and sets devicememoryscaling to 2, but our node config does not" in problem


def test_top_shows_the_memory_that_is_withheld():
    cluster = cluster_of(node(card(slicewise={"version": 1, "withheldMiB": 350}), card("GPU-b")))
    [shown] = describe_cluster(cluster)["nodes"]
    assert [device.get("withheld_memory_mib") for device in shown["devices"]] == [350, None]
