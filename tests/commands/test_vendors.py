"""The other vendors in the chart, and on a real control plane with stand-ins for their plugins."""

import json
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from lab.controlplane import ControlPlane
from lab.errors import LabError
from lab.kubelet import ENV_ANNOTATION
from lab.processes import run
from lab.release import Release
from lab.tools import kubernetes_tools
from protocol.family import system_annotations
from slicewise.cli.entry import build_parser
from slicewise.config.families import families_for
from slicewise.config.files import apply_device_config_text
from tests.builders import BIND_PHASE, LOCK, ROOT, node
from tests.cluster import Space, eventually
from tests.commands.test_chart import objects, pod_spec, render
from tests.commands.test_chart_values import FROM_HAMI, nested, unused
from tests.forks import ForkingProcesses
from tests.unit.vendors.site import FAMILIES, asking, node_of

OWN_FAMILY = yaml.safe_load((ROOT / "examples/vendors/device-config.yaml").read_text())
NPU, NPU_MEMORY = "huawei.com/Ascend910B3", "huawei.com/Ascend910B3-memory"
CHIP = {"commonWord": "Ascend9", "resourceName": "a.example/n", "resourceMemoryName": "a.example/m"}
CHIP |= {"memoryAllocatable": 8192}


def served(*flags, **values):
    """The scheduler's other families, having checked that the chart's own lists have all their names."""
    rendered = objects(*flags, **values)
    args = build_parser().parse_args(pod_spec(rendered, "Deployment")["containers"][0]["args"])
    config = rendered["ConfigMap", "hami-scheduler-device"]["data"]["device-config.yaml"]
    assert apply_device_config_text(config, args, args.options, source="") == []
    families = {word: family for word, family in families_for(args).items() if family.is_third_party}

    webhook = json.dumps(rendered["MutatingWebhookConfiguration", "hami-webhook"])
    policy = json.dumps(rendered["ValidatingAdmissionPolicy", "hami-assignments"])
    kube_scheduler = rendered["ConfigMap", "hami-scheduler"]["data"]["config.yaml"]
    for resource in (resource for family in families.values() for resource in family.names.resources):
        assert f'\\"{resource}\\"' in webhook
        assert f'"{resource}"' in kube_scheduler
    assert [key for key in system_annotations(families) if f'\\"{key}\\"' not in policy] == []
    return families


def test_by_default_the_chart_names_none_of_them():
    text = render()
    others = [family.names for family in FAMILIES.values() if family.is_third_party]
    assert [name for names in others for name in (*names.resources, names.allocated) if name in text] == []


def test_the_values_for_a_switch_turn_on_what_hami_had_on():
    always_on = {
        "DCU",
        "HCU",
        "AMD",
        "Mthreads",
        "Metax-GPU",
        "Metax-SGPU",
        "GCU",
        "Enflame",
        "AWSNeuron",
        "Biren",
        "Vastai",
    }
    assert served(FROM_HAMI).keys() == always_on | {"kunlun", "XPU"}
    hami = nested(
        {"devices.kunlun.enabled": False, "devices.iluvatar.enabled": "true", "devices.ascend.enabled": False}
    )
    assert served(FROM_HAMI, **hami).keys() == always_on | {"MR-V100", "MR-V50", "BI-V150", "BI-V100"}


def test_hami_s_values_of_either_layout_take_effect():
    values = {
        "vendors": "all",
        "dcuResourceName": "a.example/dcu",
        "devices.hygon.resourceCountName": "a.example/hcu",
        "devices.hygon.memoryFactor": 1024,
        "metaxResourceMem": "a.example/vmemory",
        "devices.kunlun.resourceVCountName": "a.example/vxpu",
        "devices.ascend.configs": [CHIP],
        "devices.ascend.image": "theirs",
        **OWN_FAMILY,
    }
    names = {word: family.names for word, family in served(**nested(values)).items()}
    assert [names[word].count_resource for word in ("DCU", "HCU", "XPU", "Ascend9", "Acme")] == [
        *("a.example/dcu", "a.example/hcu", "a.example/vxpu", "a.example/n", "acme.example/npu")
    ]
    assert (names["DCU"].memory_unit_mib, names["Metax-SGPU"].memory_resource) == (1024, "a.example/vmemory")
    assert unused(**nested(values)) == ["devices.ascend.image"]


def test_a_given_device_config_reaches_the_chart_s_lists_and_an_unknown_vendor_is_refused():
    content = yaml.safe_dump({"vnpus": [CHIP], "amd": {"ResourceCountName": "a.example/gpu"}, **OWN_FAMILY})
    assert list(served(vendors=["vnpus", "amd"], **{"device-config": {"content": content}})) == [
        "Ascend9",
        "AMD",
        "Acme",
    ]
    with pytest.raises(LabError, match="the value vendors has huawei, but it takes some of all, amd, ascend"):
        render(vendors=["huawei"])


@pytest.fixture(scope="module")
def release():
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, ForkingProcesses(Path(folder)) as processes:
        plane = ControlPlane(Path(folder), kubernetes_tools(), processes)
        plane.start()
        scheduler = {"preemption": True, "queues": {"existingConfigMap": "queues"}}
        values = {"vendors": ["all"], "devices": {"biren": {"enabled": False}}, "scheduler": scheduler}
        release = Release(plane, values | OWN_FAMILY)
        release.start_nodes({"npu": "1xAscend910B3@vendor", "inf": "2xAWSNeuron@vendor", "mtt": "1xMthreads@vendor"})
        plane.client.post("/api/v1/nodes", node(name="own", allocatable={"acme.example/npu": "4"}))
        release.start_scheduler()
        release.start_kube_scheduler()
        release.wait_until_ready()
        release.plane = plane
        yield release


@pytest.fixture
def space(release):
    made = Space(release.plane, release.plane.client)
    yield made
    made.clear()


def command(space, *words):
    return run([sys.executable, "-m", "slicewise", *words, f"--kubeconfig={space.plane.kubeconfig}"])


def test_pods_run_by_their_annotations_and_the_tools_show_them(space):
    quarter = {NPU: 1, NPU_MEMORY: 10000}
    space.create(asking(quarter, {}, quarter, name="two"))
    space.create(asking(quarter, name="one"))
    space.create(asking({"aws.amazon.com/neuroncore": 1}, name="core"))
    space.create(asking({"mthreads.com/vgpu": 1}, name="card"))
    space.create(asking({"acme.example/npu": 1}, name="own"))
    annotations = space.running("two")["metadata"]["annotations"]
    assert json.loads(annotations[ENV_ANNOTATION]) == {name: {"STAND_IN_DEVICES": "npu-dev0"} for name in ("c0", "c2")}
    assert annotations[BIND_PHASE] == "success"
    assert [space.running(name)["spec"]["nodeName"] for name in ("one", "core", "card")] == ["npu", "inf", "mtt"]
    assert space.bound("own")["spec"]["nodeName"] == "own"
    eventually(lambda: LOCK not in space.node("npu")["metadata"]["annotations"])

    space.create(asking({NPU: 1, NPU_MEMORY: 20000}, name="half"))
    assert "needs 32768 MiB, the best card has 16384 MiB free" in command(space, "explain", "half", f"-n={space.name}")
    devices = {each["name"]: each["devices"] for each in json.loads(command(space, "top", "--json"))["nodes"]}
    assert [devices[name][0]["free_memory_mib"] for name in ("npu", "mtt", "own")] == [16384, 0, 0]
    assert sum(device["free_cores"] for device in devices["inf"]) == 3

    space.api.post("/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "urgent"}, "value": 9})
    space.create(asking({NPU: 1}, name="urgent", priorityClassName="urgent"))
    space.running("urgent")


def test_a_gang_starts_together_and_a_queue_limits_it(space):
    queues = {"pools": {"npus": {"models": ["Ascend910B3"]}}, "queues": {"team": {"limit": {"npus": 0.5}}}}
    queues["queues"]["team"]["namespaces"] = [space.name]
    config_maps = "/api/v1/namespaces/kube-system/configmaps"
    space.api.post(config_maps, {"metadata": {"name": "queues"}, "data": {"queues.yaml": json.dumps(queues)}})
    gang = {"labels": {"slicewise.io/gang": "g"}, "annotations": {"slicewise.io/gang-size": "2"}}
    for rank in range(2):
        space.create(asking({NPU: 1, NPU_MEMORY: 16384}, name=f"g-{rank}", **gang))
    assert [space.running(f"g-{rank}")["spec"]["nodeName"] for rank in range(2)] == ["npu", "npu"]
    space.create(asking({NPU: 1, NPU_MEMORY: 16384}, name="third"))
    space.waiting_event("third", "QueueLimitReached")
    space.api.delete(f"{config_maps}/queues")


def test_a_plugin_may_edit_what_it_works_through_and_a_tenant_nothing(space):
    space.create(asking({NPU: 1}, name="p"))
    space.running("p")
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}]
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{space.name}"
    space.api.post(f"{rbac}/roles", {"metadata": {"name": "edit"}, "rules": rules})
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": space.name}
    binding = {"metadata": {"name": "edit"}, "roleRef": {"kind": "Role", "name": "edit"}, "subjects": [subject]}
    space.api.post(f"{rbac}/rolebindings", binding)
    tenant = space.plane.client_for(space.plane.token_for(space.name, "default"))

    def edit(client, key):
        return client.patch(f"{space.pods}/p", {"metadata": {"annotations": {key: "edited"}}})

    eventually(lambda: edit(tenant, "its-own"))
    assert "only the GPU scheduler" in space.refusal(lambda: edit(tenant, "hami.io/Ascend910B3-devices-to-allocate"))
    for key in ("hami.io/Ascend910B3-devices-allocated", NPU):
        assert "only the GPU scheduler" in space.refusal(lambda key=key: edit(space.api, key))
    assert "the sizes of this chip are" in space.refusal(lambda: space.create(asking({NPU: 1, NPU_MEMORY: 70000})))


def test_a_vendor_that_is_off_keeps_the_default_scheduler_and_the_doctor_names_it(space):
    space.api.post("/api/v1/nodes", node_of(FAMILIES["Biren"], name="off"))
    assert space.create(asking({"birentech.com/gpu": 1}))["spec"]["schedulerName"] == "default-scheduler"
    with pytest.raises(LabError, match="PROBLEM  vendors: vendor biren is off, and has devices on 1 node") as raised:
        command(space, "doctor")
    assert str(raised.value).count("PROBLEM") == 1
