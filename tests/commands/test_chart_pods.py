"""What can be set on the chart's four workloads, their images, and what single platforms need."""

import json

import pytest
import yaml

from tests.commands.test_chart import objects, parsed_args, pod_spec
from tests.commands.test_chart_values import OPERATOR, nested

ALL_FOUR = "--set=cambricon.enabled=true,devicePlugin.mps.enabled=true"
SECTIONS = {
    "scheduler": "scheduler",
    "device-plugin": "devicePlugin",
    "mps-daemon": "devicePlugin.mps",
    "mlu-plugin": "cambricon",
}
DIGEST = "sha256:" + "ab" * 32
IN_POOL = {"key": "pool", "operator": "Exists"}


def templates(*flags, **values):
    workloads = {
        name: made
        for (kind, name), made in objects(ALL_FOUR, *flags, **values).items()
        if kind in ("Deployment", "DaemonSet")
    }
    return {component: workloads[f"hami-{component}"]["spec"]["template"] for component in SECTIONS}


def containers(template):
    return template["spec"].get("initContainers", []) + template["spec"]["containers"]


def requiring(*expressions):
    terms = [{"matchExpressions": list(expressions)}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def test_each_workload_takes_its_own_labels_annotations_and_security_contexts():
    values = {"scheduler.extender.securityContext": {"runAsGroup": 0}}
    for number, section in enumerate(SECTIONS.values()):
        values[f"{section}.podLabels"] = {"team": number, "app.kubernetes.io/name": "other"}
        values[f"{section}.podAnnotations"] = {"prometheus.io/scrape": True}
        values[f"{section}.podSecurityContext"] = {"fsGroup": number}
        if section != "scheduler":
            values[f"{section}.securityContext"] = {"runAsGroup": number}
    for number, template in enumerate(templates(**nested(values)).values()):
        labels, spec = template["metadata"]["labels"], template["spec"]
        assert (labels["team"], labels["app.kubernetes.io/name"]) == (str(number), "slicewise")
        assert template["metadata"]["annotations"]["prometheus.io/scrape"] == "true"
        assert spec["securityContext"]["fsGroup"] == spec["containers"][0]["securityContext"]["runAsGroup"] == number


def test_a_given_security_context_keeps_what_the_agent_needs_and_is_valid():
    def context(given, **plugin):
        rendered = objects(devicePlugin={"securityContext": given, **plugin})
        return pod_spec(rendered, "DaemonSet")["containers"][0]["securityContext"]

    needed = {"drop": ["ALL"], "add": ["SYS_ADMIN", "CHOWN"]}
    assert context({"capabilities": {"add": ["CHOWN"]}}) == {"runAsUser": 0, "capabilities": needed}
    assert "allowPrivilegeEscalation" not in context({"privileged": True}, cgroupLimits=False)


def test_affinities_are_added_to_ours():
    values = {f"{section}.affinity": requiring(IN_POOL) for section in ("scheduler", "devicePlugin", "cambricon")}
    affinities = {component: made["spec"]["affinity"] for component, made in templates(**nested(values)).items()}
    assert affinities["scheduler"].keys() == {"nodeAffinity", "podAntiAffinity"}
    assert affinities["device-plugin"] == affinities["mps-daemon"] == requiring(IN_POOL)
    assert affinities["mlu-plugin"] == requiring(IN_POOL, {"key": "gpu", "operator": "NotIn", "values": ["on"]})


def test_every_container_has_requests_and_no_limit_unless_it_is_given_resources():
    low = {"limits": {"memory": "100Mi"}}
    made = templates("--set=selinux.enabled=true", scheduler={"kubeScheduler": {"resources": low}})
    assert made["scheduler"]["spec"]["containers"].pop()["resources"] == low
    for container in (container for template in made.values() for container in containers(template)):
        assert (list(container["resources"]), list(container["resources"]["requests"])) == (
            ["requests"],
            ["cpu", "memory"],
        )


def test_the_agents_are_probed_unless_they_clean_up_or_listen_elsewhere():
    def probe(*flags, **values):
        return pod_spec(objects(*flags, **values), "DaemonSet")["containers"][0].get("livenessProbe")

    assert probe()["httpGet"] == {"path": "/healthz", "port": "metrics"}
    assert templates()["mlu-plugin"]["spec"]["containers"][0]["livenessProbe"] == probe()
    assert probe(cleanup=True) is probe(devicePlugin={"extraArgs": ["--metrics-bind-address=:9000"]}) is None


def test_a_changed_node_config_rolls_no_pod():
    config = json.dumps({"nodeconfig": [{"name": "n1", "devicesplitcount": 2}]})
    assert templates(devicePlugin={"nodeConfiguration": {"config": config}}) == templates()


def test_global_labels_and_annotations_are_on_every_object():
    options = (
        "--set=platform.openshift=true,scheduler.certManager.enabled=true,prometheus.enabled=true,prometheus.rules=true"
    )
    for made in objects(ALL_FOUR, options, "--set=global.labels.team=1,global.annotations.owner=2").values():
        assert (made["metadata"]["labels"]["team"], made["metadata"]["annotations"]["owner"]) == ("1", "2")


@pytest.mark.parametrize(
    ("settings", "ours", "stock"),
    [
        ("image.tag=20261226", "slicewise:20261226", "registry.k8s.io/kube-scheduler:v1.34.3"),
        (
            f"image.digest={DIGEST},scheduler.kubeScheduler.image.tag=v1.34.1@{DIGEST}",
            f"slicewise@{DIGEST}",
            f"registry.k8s.io/kube-scheduler:v1.34.1@{DIGEST}",
        ),
        (
            f"image.repository=a.example:5000/s@{DIGEST},scheduler.kubeScheduler.image.repository=a.example/k:v1.34.1",
            f"a.example:5000/s@{DIGEST}",
            "a.example/k:v1.34.1",
        ),
        (
            "global.imageRegistry=mirror.example,image.repository=a.example/team/s,"
            "scheduler.kubeScheduler.image.registry=b.example,scheduler.kubeScheduler.image.repository=google/k",
            "mirror.example/team/s:0.1.0",
            "mirror.example/google/k:v1.34.3",
        ),
        (
            "global.imageRegistry=mirror.example/proxy/,image.repository=mirror.example/proxy/s",
            "mirror.example/proxy/s:0.1.0",
            "mirror.example/proxy/kube-scheduler:v1.34.3",
        ),
    ],
    ids=["a number", "digests", "within the repository", "a mirror", "already mirrored"],
)
def test_image_names(settings, ours, stock):
    made = templates("--kube-version=1.34.3", f"--set={settings}")
    assert {container["image"] for template in made.values() for container in containers(template)} == {ours, stock}


@pytest.mark.parametrize(
    ("helm", "version", "tag"),
    [
        ("4", "1.34", "v1.34.0"),
        ("3", "1.34", "v1.34.0"),
        ("4", "v1.31.4-eks-2d5f260", "v1.31.4"),
        ("4", "v1.37.3+k3s1", "v1.37.3"),
    ],
)
def test_kube_scheduler_has_the_cluster_s_version(helm, version, tag):
    spec = pod_spec(objects(f"--kube-version={version}", helm=helm), "Deployment")
    assert spec["containers"][1]["image"] == f"registry.k8s.io/kube-scheduler:{tag}"


def test_kube_scheduler_s_metrics_and_plugins_are_values():
    stock = {"metrics": {"enabled": True}, "dynamicResources": False}
    rendered = objects(scheduler={"kubeScheduler": stock}, prometheus={"enabled": True})
    container = pod_spec(rendered, "Deployment")["containers"][1]
    assert f"--secure-port={container['ports'][0]['containerPort']}" in container["command"]
    scraped = rendered["ServiceMonitor", "hami-scheduler"]["spec"]["endpoints"][1]["port"]
    targets = {port["name"]: port["targetPort"] for port in rendered["Service", "hami-scheduler"]["spec"]["ports"]}
    assert targets[scraped] == container["ports"][0]["name"]
    [profile] = yaml.safe_load(rendered["ConfigMap", "hami-scheduler"]["data"]["config.yaml"])["profiles"]
    assert profile["plugins"] == {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}


def test_under_the_operator_cards_come_by_cdi_and_only_our_pods_get_its_class():
    rendered = objects(OPERATOR)
    assert parsed_args(rendered, "DaemonSet")["device_list_strategy"] == ("cdi-annotations", "cdi-cri")
    assert pod_spec(rendered, "DaemonSet")["runtimeClassName"] == "nvidia"
    assert parsed_args(rendered, "Deployment")["runtime_class_name"] == ""
    asked = objects(OPERATOR, "--set=devicePlugin.workloadRuntimeClassName=nvidia-cdi")
    assert parsed_args(asked, "Deployment")["runtime_class_name"] == "nvidia-cdi"


def test_the_operator_s_nri_plugin_is_asked_by_the_containers_names():
    made = templates("--set=devicePlugin.nriManagementDevice=true")
    for template in (made["device-plugin"], made["mps-daemon"]):
        key = f"nvidia.cdi.k8s.io/container.{template['spec']['containers'][0]['name']}"
        assert template["metadata"]["annotations"][key] == "management.nvidia.com/gpu=all"


def test_the_kubelet_s_two_folders_may_lie_apart():
    made = templates("--set=devicePlugin.podResourcesPath=/data/kubelet/pod-resources")
    for template in (made["device-plugin"], made["mlu-plugin"]):
        paths = [volume["hostPath"]["path"] for volume in template["spec"]["volumes"][:2]]
        assert paths == ["/var/lib/kubelet/device-plugins", "/data/kubelet/pod-resources"]


def test_only_outside_kube_system_a_quota_covers_our_priority_classes():
    [scope] = objects("--namespace=gpu")["ResourceQuota", "hami-critical-pods"]["spec"]["scopeSelector"][
        "matchExpressions"
    ]
    assert set(scope["values"]) == {template["spec"]["priorityClassName"] for template in templates().values()}
    assert ("ResourceQuota", "hami-critical-pods") not in objects("--namespace=kube-system")


def test_on_openshift_the_constraints_cover_what_each_daemon_set_asks_for():
    flags = "--set=platform.openshift=true,devicePlugin.hamiContainers=true", "--namespace=gpu"
    rendered, made = objects(ALL_FOUR, *flags), templates(*flags)
    constraints = rendered["SecurityContextConstraints", "slicewise-node"]
    bindings = [made for made in rendered.values() if made.get("roleRef", {}).get("name") == "hami-scc"]
    assert {template["spec"]["serviceAccountName"] for template in made.values()} == {
        binding["subjects"][0]["name"] for binding in bindings
    }
    assert "runAsUser" not in json.dumps(made.pop("scheduler"))
    for template in made.values():
        assert template["metadata"]["annotations"]["openshift.io/required-scc"] == "slicewise-node"
        assert template["spec"]["securityContext"]["seLinuxOptions"]["type"] == "spc_t"
        assert {kind for volume in template["spec"]["volumes"] for kind in volume} <= {"name", *constraints["volumes"]}
        for container in containers(template):
            added = container["securityContext"].get("capabilities", {}).get("add", [])
            assert set(added) <= set(constraints["allowedCapabilities"])
