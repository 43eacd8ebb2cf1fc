import json
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

from lab.errors import LabError
from lab.processes import run
from lab.tools import helm_program
from protocol.codecs.usage import HEAD, MOST_PARTS, part_name
from slicewise.cli.entry import build_parser
from slicewise.config.files import apply_device_config
from tests.builders import ROOT

CHART = ROOT / "charts/slicewise"


def render(*flags, helm="", chart=CHART, **values):
    return run([helm_program(helm), "template", "hami", chart, "--values=-", *flags], stdin=json.dumps(values))


def notes(*flags, **values):
    """`helm template` prints no notes, so a copy of the chart renders them as an object."""
    with tempfile.TemporaryDirectory() as folder:
        chart = shutil.copytree(CHART, Path(folder) / "chart")
        define = f'{{{{ define "notes" }}}}{(chart / "templates/NOTES.txt").read_text()}{{{{ end }}}}'
        (chart / "templates/notes.yaml").write_text(define + 'text: {{ include "notes" . | quote }}')
        return yaml.safe_load(render("--show-only=templates/notes.yaml", *flags, chart=chart, **values))["text"]


def objects(*flags, **values):
    documents = yaml.load_all(render(*flags, **values), yaml.CSafeLoader)
    return {(made["kind"], made["metadata"]["name"]): made for made in documents if made}


def pod_spec(rendered, kind):
    return rendered[kind, "hami-scheduler" if kind == "Deployment" else "hami-device-plugin"]["spec"]["template"][
        "spec"
    ]


def parsed_args(rendered, kind):
    """As the process would have them once it has read the device config."""
    args = build_parser().parse_args(pod_spec(rendered, kind)["containers"][0]["args"])
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(rendered["ConfigMap", "hami-scheduler-device"]["data"]["device-config.yaml"])
        file.flush()
        assert apply_device_config(Path(file.name), args, args.options) == []
    return {name: value for name, value in vars(args).items() if name not in ("given", "options")}


def test_rendering_is_deterministic_and_has_nothing_that_we_write():
    assert render() == render()
    assert objects("--kube-version=1.34.3", helm="3") == objects("--kube-version=1.34.3", helm="4")
    assert "caBundle" not in render()
    assert not {"data", "stringData"} & objects()["Secret", "hami-webhook"].keys()
    assert not any(kind == "Job" for kind, _ in objects())


@pytest.mark.parametrize(
    ("kind", "command", "differing"),
    [
        (
            "Deployment",
            "scheduler",
            {
                "webhook_bind",
                "webhook_secret",
                "webhook_configuration",
                "device_config_file",
                "leader_elect",
                "kube_scheduler_config",
                "kube_scheduler_pipe",
            },
        ),
        (
            "DaemonSet",
            "device-plugin",
            {"state_dir", "device_config_file", "cgroup_root", "device_list_strategy", "runtime_socket"},
        ),
    ],
)
def test_the_chart_s_values_are_the_commands_defaults(kind, command, differing):
    defaults = vars(build_parser().parse_args([command]))
    assert {name for name, value in parsed_args(objects(), kind).items() if value != defaults[name]} == differing


def test_values_reach_the_flags():
    rendered = objects(
        resourceName="example.com/gpu",
        scheduler={"defaultMem": 999_999, "overwriteEnv": "true", "nodeLabelSelector": {"pool": "a", "gpu": "on"}},
        devicePlugin={"deviceMemoryScaling": 1.5, "runtimeClassName": "nvidia"},
    )
    expected = {
        "resource_name": "example.com/gpu",
        "default_mem": 999_999,
        "overwrite_env": True,
        "node_label_selector": {"gpu": "on", "pool": "a"},
        "runtime_class_name": "nvidia",
    }
    assert {name: parsed_args(rendered, "Deployment")[name] for name in expected} == expected
    assert parsed_args(rendered, "DaemonSet")["device_memory_scaling"] == 1.5
    assert 'ignoredResourceGroups: ["example.com", ' in rendered["ConfigMap", "hami-scheduler"]["data"]["config.yaml"]


def test_the_plugin_reaches_the_driver_as_nvidia_s_own_does():
    tolerations = [{"key": "dedicated", "operator": "Exists"}]
    plugin = {"runtimeClassName": "nvidia", "createRuntimeClass": True, "nvidiaDriverRoot": "/run/nvidia/driver"}
    rendered = objects(devicePlugin={**plugin, "tolerations": tolerations})
    spec = pod_spec(rendered, "DaemonSet")
    assert (spec["runtimeClassName"], spec["tolerations"]) == ("nvidia", tolerations)
    assert rendered["RuntimeClass", "nvidia"]["handler"] == "nvidia"
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"} in spec["containers"][0]["env"]
    assert spec["volumes"][-1]["hostPath"]["path"] == "/run/nvidia/driver"


def test_limits_modes_and_shares_reach_the_plugin():
    plugin = {"mode": "mps", "vgpu": 48, "observeOnly": True, "optOutNamespaces": ["a", "*"], "libPath": "/opt/gpu"}
    rendered = objects(devicePlugin={**plugin, "cgroupLimits": False, "mps": {"multiUser": True}}, legacyMetrics=True)
    args, spec = parsed_args(rendered, "DaemonSet"), pod_spec(rendered, "DaemonSet")
    names = "mode", "vgpu", "observe_only", "opt_out_namespaces", "legacy_metrics", "cgroup_limits"
    assert [args[name] for name in names] == ["mps", 48, True, ("a", "*"), True, False]
    assert spec["containers"][0]["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    on_host = {each["name"]: each["hostPath"]["path"] for each in spec["volumes"] if "hostPath" in each}
    same = {m["mountPath"] for m in spec["containers"][0]["volumeMounts"] if on_host.get(m["name"]) == m["mountPath"]}
    assert {str(args["limiter_dir"]), str(args["state_dir"])} <= same

    daemon = rendered["DaemonSet", "hami-mps-daemon"]["spec"]
    assert daemon["updateStrategy"] == {"type": "OnDelete"}
    assert build_parser().parse_args(daemon["template"]["spec"]["containers"][0]["args"]).multi_user
    assert ("DaemonSet", "hami-mps-daemon") not in objects()


def test_only_mig_makes_the_plugin_privileged():
    def is_privileged(**plugin):
        return "privileged" in pod_spec(objects(devicePlugin=plugin), "DaemonSet")["containers"][0]["securityContext"]

    asked = (
        {},
        {"mode": "mig", "emulate": "1xA30"},
        {"mode": "mig"},
        {"migStrategy": "mixed"},
        {"mig": {"enabled": True}},
    )
    assert [is_privileged(**each) for each in asked] == [False, False, True, True, True]
    assert ('"nvidia.com/mig-' in render().replace("\\", ""), "nvidia.com/mig-" in render(serveMigNames=False)) == (
        True,
        False,
    )


def test_cambricon_s_options_are_values():
    mlu = {"mode": "sriov", "mlulinkPolicy": "guaranteed", "virtualizationNum": 4, "cnmonPath": "/usr/bin/cnmon"}
    switches = {"enabled": True, "disableHealthCheck": True, "enableConsole": True, "enableDeviceType": True}
    spec = objects(cambricon=mlu | switches)["DaemonSet", "hami-mlu-plugin"]["spec"]["template"]["spec"]
    args = build_parser().parse_args(spec["containers"][0]["args"])
    assert [args.mode, args.mlulink_policy, args.virtualization_num, args.cnmon_path] == list(mlu.values())
    assert [args.disable_health_check, args.enable_console, args.enable_device_type] == [True] * 3
    assert (spec["nodeSelector"], ("DaemonSet", "hami-mlu-plugin") in objects()) == ({"mlu": "on"}, False)


def test_aws_s_shares_can_be_left_to_its_own_plugin():
    assert ("k8s.amazonaws.com/vgpu" in render(), "k8s.amazonaws.com/vgpu" in render(resourceVgpu="")) == (True, False)


def test_two_spread_replicas_with_a_budget_run_without_privileges():
    rendered = objects()
    spec = pod_spec(rendered, "Deployment")
    assert rendered["Deployment", "hami-scheduler"]["spec"]["replicas"] == 2
    assert rendered["PodDisruptionBudget", "hami-scheduler"]["spec"]["maxUnavailable"] == 1
    assert (spec["priorityClassName"], list(spec["affinity"])) == ("system-cluster-critical", ["podAntiAffinity"])
    assert spec["securityContext"]["runAsNonRoot"]
    assert [each["securityContext"]["readOnlyRootFilesystem"] for each in spec["containers"]] == [True, True]


def test_a_given_device_config_replaces_ours_and_rolls_the_pods():
    before, after = objects(), objects(**{"device-config": {"content": "nvidia:\n  defaultMemory: 512\n"}})
    assert parsed_args(after, "Deployment")["default_mem"] == 512
    for key in (("Deployment", "hami-scheduler"), ("DaemonSet", "hami-device-plugin")):
        assert before[key]["spec"]["template"]["metadata"] != after[key]["spec"]["template"]["metadata"]


def test_cert_manager_and_prometheus_are_options():
    rendered = objects(
        scheduler={"certManager": {"enabled": True}}, prometheus={"enabled": True, "labels": {"release": "p"}}
    )
    certificate = rendered["Certificate", "hami-webhook"]["spec"]
    assert certificate["dnsNames"] == ["hami-scheduler.default.svc"]
    assert {"name": "tls", "secret": {"secretName": certificate["secretName"]}} in pod_spec(rendered, "Deployment")[
        "volumes"
    ]
    injected_from = rendered["MutatingWebhookConfiguration", "hami-webhook"]["metadata"]["annotations"]
    assert injected_from["cert-manager.io/inject-ca-from"] == "default/hami-webhook"
    assert (("Secret", "hami-webhook") in rendered, parsed_args(rendered, "Deployment")["webhook_secret"]) == (
        False,
        None,
    )

    for name in ("hami-scheduler", "hami-device-plugin-monitor"):
        monitor, service = rendered["ServiceMonitor", name], rendered["Service", name]
        assert monitor["metadata"]["labels"]["release"] == "p"
        assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()


def test_a_schedule_makes_a_cron_job_whose_flags_the_command_takes():
    rendered = objects(scheduler={"defrag": {"emptyNodes": {"schedule": "0 3 * * *", "maxMoves": 7}}})
    spec = rendered["CronJob", "hami-empty-nodes"]["spec"]
    args = build_parser().parse_args(spec["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["args"])
    assert (spec["schedule"], args.command, args.apply, args.max_moves) == ("0 3 * * *", "defrag", True, 7)


def test_secrets_and_webhooks_are_reached_only_by_name():
    roles = {(kind, name): each["rules"] for (kind, name), each in objects().items() if kind.endswith("Role")}
    [viewer] = [key for key in roles if key[1].endswith("-viewer")]
    unnamed = [
        rule
        for rule in roles.pop(viewer)
        if rule.get("resourceNames") != [HEAD, *map(part_name, range(1, MOST_PARTS + 1))]
    ]
    of_the_viewer = {each for rule in unnamed for each in (*rule["resources"], *rule["verbs"])}
    assert of_the_viewer.isdisjoint({"secrets", "configmaps", "create", "patch", "update", "delete", "*"})
    rules = [rule for own in roles.values() for rule in own]
    assert sorted((*rule["resources"], *rule["verbs"]) for rule in rules if "resourceNames" not in rule) == [
        ("configmaps", "create"),
        ("events", "create"),
        ("jobs", "get"),
        ("jobsets", "get"),
        ("leaderworkersets", "get"),
        ("leases", "create"),
        ("namespaces", "list"),
        ("nodes", "pods", "get", "list", "watch", "patch"),
        ("nodes", "pods", "get", "list", "watch", "patch"),
        ("poddisruptionbudgets", "list"),
        ("podgroups", "get"),
        ("pods/binding", "events", "create"),
        ("pods/eviction", "create"),
        ("resourcequotas", "list", "watch"),
        ("resourcequotas/status", "patch"),
    ]


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"scheduler": {"defaultSchedulerPolicy": {"nodeSchedulerPolicy": "pack"}}}, "nodeSchedulerPolicy"),
        ({"devicePlugin": {"deviceSplitCount": 0}}, "deviceSplitCount"),
        ({"scheduler": {"bindTimeoutSeconds": 2}}, "bindTimeoutSeconds .* from 5 to 600"),
        ({"devicePlugin": {"vgpu": 49}}, "vgpu"),
        ({"devicePlugin": {"deviceSplitCount": "2.5"}}, "deviceSplitCount is .2.5., but it takes a whole number"),
        ({"devices": {"nvidia": {"deviceMemoryScaling": "lots"}}}, "devices.nvidia.deviceMemoryScaling is .lots."),
        ({"scheduler": {"preemption": "maybe"}}, "scheduler.preemption is .maybe., but it takes true or false"),
        ({"devicePlugin": {"tolerations": {"key": "a"}}}, "devicePlugin.tolerations .* takes a list"),
        ({"scheduler": {"service": {"httpTargetPort": 8080}}}, "need a port each"),
        ({"image": {"tag": 1.10}}, "image.tag is 1.1, but it takes a string; put it in quotes"),
        ({"image": {"tag": 20261226}}, "image.tag is 20261226, but it takes a string"),
        ({"image": {"digest": "abc"}}, "digest"),
        ({"scheduler": {"leaderElect": False}}, "scheduler.replicas to 1"),
        ({"device-config": {"content": "nvidia: {resourceCountName: a.b/c}"}}, "set the value resourceName"),
    ],
)
def test_a_wrong_value_fails_with_its_key(values, key):
    with pytest.raises(LabError, match=key):
        render(**values)


def test_a_bind_gives_up_just_before_kube_scheduler_does():
    values = {"scheduler": {"bindTimeoutSeconds": "120"}}
    assert "httpTimeout: 120s" in render(**values)
    assert parsed_args(objects(**values), "Deployment")["node_lock_retry_timeout"] == 118


def test_queues_are_rendered_from_values_or_text_and_only_then_may_they_be_read():
    config = {"queues": {"a/b": {"guarantee": 0.5, "namespaces": ["a-*"]}}, "minRuntime": "0s"}
    for given in ({"config": config}, {"text": yaml.safe_dump(config)}):
        rendered = objects(scheduler={"queues": given, "gangs": {"enabled": False}})
        assert yaml.safe_load(rendered["ConfigMap", "hami-queues"]["data"]["queues.yaml"]) == config
        assert "data" not in rendered["ConfigMap", "hami-queues-state"]
        assert parsed_args(rendered, "Deployment")["queues"] == "default/hami-queues"
        assert "pods/eviction" in json.dumps(rendered["ClusterRole", "hami-scheduler"])
        assert "hami-queues-state" in json.dumps(rendered["ClusterRole", "hami-viewer"])
    assert "queues" not in render()
    with pytest.raises(LabError, match="give only one of"):
        render(scheduler={"queues": {"config": config, "existingConfigMap": "mine"}})


def test_dra_adds_classes_a_closed_webhook_and_a_flag_only_when_it_is_on():
    def parts(rendered):
        entries = rendered["MutatingWebhookConfiguration", "hami-webhook"]["webhooks"]
        return (
            sum(kind == "DeviceClass" for kind, _ in rendered),
            [each["failurePolicy"] for each in entries if each["name"].startswith("allocations")],
            [parsed_args(rendered, kind)["dra"] for kind in ("Deployment", "DaemonSet")],
        )

    version = "--kube-version=1.34.3"
    assert parts(objects(version)) == (0, [], [False, False])
    assert parts(objects(version, dra={"enabled": True})) == (5, ["Fail"], [True, True])
    assert parts(objects(version, dra={"enabled": True, "peerClasses": False})) == (2, ["Fail"], [True, True])


@pytest.mark.parametrize(
    ("flag", "needed"),
    [
        ("--kube-version=1.33.5", "Kubernetes 1.34 or later"),
        ("--set=scheduler.admissionWebhook.enabled=false", "scheduler.admissionWebhook.enabled"),
        ("--set=scheduler.kubeScheduler.dynamicResources=false", "scheduler.kubeScheduler.dynamicResources"),
    ],
)
def test_dra_is_refused_where_it_cannot_work(flag, needed):
    with pytest.raises(LabError, match=f"dra.enabled needs {needed}"):
        render("--kube-version=1.34.3", flag, dra={"enabled": True})
