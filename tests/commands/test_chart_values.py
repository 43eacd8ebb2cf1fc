"""HAMi's values, the values files that we ship, and the alerts and the dashboard."""

import json
import re
import shutil

import pytest
import yaml

from lab.errors import LabError
from lab.processes import run
from tests.builders import ROOT
from tests.commands.test_chart import CHART, notes, objects, parsed_args, pod_spec, render
from tests.needs import program

HAMI = f"--values={ROOT}/tests/fixtures/hami-values.yaml"
FROM_HAMI, OPERATOR = (f"--values={CHART}/values-{name}.yaml" for name in ("from-hami", "gpu-operator"))
KINDS = yaml.safe_load((ROOT / "tests/fixtures/hami-values-kinds.yaml").read_text())
QUIET = "--set=image.repository=a.example/slicewise", "--kube-version=1.34.3"


def nested(by_path):
    values = {}
    for path, value in by_path.items():
        *sections, key = path.split(".")
        section = values
        for name in sections:
            section = section.setdefault(name, {})
        section[key] = value
    return values


def by_path(values, sections, prefix=""):
    """`sections` tells a section from a mapping that takes any keys."""
    found = {}
    for key, value in values.items():
        if isinstance(sections.get(key), dict) and sections[key]:
            found |= by_path(value, sections[key], f"{prefix}{key}.")
        else:
            found[prefix + key] = value
    return found


def unused(*flags, **values):
    return notes(*flags, **values).partition("these values have no effect:")[2].replace(",", " ").split()


def test_hami_s_values_are_taken_as_they_are_but_never_its_image():
    rendered, text = objects(HAMI), render(HAMI)
    assert re.findall(r"projecthami|v2\.10\.0|v2\.4\.1", text) == []
    scheduler, plugin = (parsed_args(rendered, kind) for kind in ("Deployment", "DaemonSet"))
    assert (scheduler["node_label_selector"], scheduler["overwrite_env"]) == ({"usage": "gpu"}, True)
    assert (plugin["device_split_count"], plugin["gds_enabled"], plugin["mofed_enabled"]) == (4, True, False)
    assert pod_spec(rendered, "Deployment")["containers"][1]["image"] == "mirror.example/kube-scheduler:v1.31.0"
    spec = pod_spec(rendered, "DaemonSet")
    assert (spec["nodeSelector"], spec["imagePullSecrets"]) == ({"accelerator": "nvidia"}, [{"name": "old"}])
    entries = rendered["MutatingWebhookConfiguration", "hami-webhook"]["webhooks"]
    assert [each["namespaceSelector"]["matchLabels"] for each in entries] == [{"gpus": "allowed"}] * 2


def test_what_has_no_effect_is_warned_of_and_nothing_of_our_own():
    assert "failurePolicy is Ignore" in notes(HAMI)
    assert unused(HAMI) == [
        "dcuResourceName",
        "devicePlugin.image",
        "global.imageTag",
        "scheduler.extender.image",
        "version",
    ]
    assert "WARNING" not in notes(FROM_HAMI, OPERATOR, *QUIET)


@pytest.mark.parametrize(
    ("helm", "value"), [("3", None), ("4", None), ("4", False), ("4", 0), ("4", ""), ("4", {}), ("4", "text")]
)
def test_each_value_of_hami_s_without_effect_is_named_whatever_it_is(helm, value):
    assert unused(helm=helm, **nested(dict.fromkeys(KINDS["named"], value))) == KINDS["named"]


@pytest.mark.matrix
@pytest.mark.parametrize("path", KINDS["effective"])
def test_each_other_value_of_hami_s_changes_what_is_rendered(path):
    base = KINDS["base"] | (KINDS["url"] if ".customURL." in path and path not in KINDS["url"] else {})
    if path == "selinux.enabled":
        base["platform.openshift"] = False
    assert render(**nested(base | {path: KINDS["effective"][path]})) != render(**nested(base))


def test_those_values_are_not_named_and_may_be_strings():
    switched_off = {"devicePlugin.enabled", "scheduler.admissionWebhook.enabled", "scheduler.leaderElect"}
    values = {path: value for path, value in KINDS["effective"].items() if path not in switched_off}
    del values["devicePlugin.nvidianodeSelector"], values["device-config.content"]
    strings = {path: json.dumps(value) for path, value in values.items() if isinstance(value, int | float)}
    assert unused(**nested(values)) == []
    assert render(**nested(values | strings)) == render(**nested(values))


@pytest.mark.parametrize("helm", ["3", "4"])
def test_those_values_may_be_null(helm):
    values = dict.fromkeys([*KINDS["effective"], *KINDS["respelled"]])
    values |= {"scheduler.replicas": 1, "devicePlugin.enabled": True}
    text = render(helm=helm, **nested(values))
    assert re.findall(r"<nil>|<no value>|%!|: ?null\b|=$", text, re.MULTILINE) == []


def test_other_spellings_render_as_ours_do():
    theirs = {path: value for path, (_, value) in KINDS["respelled"].items()}
    assert render(**nested(theirs)) == render(**nested(dict(KINDS["respelled"].values()))) != render()
    assert unused(**nested(theirs)) == []


def test_our_spelling_wins_and_the_other_is_then_named():
    values = nested({"devices.nvidia.deviceSplitCount": 4, "devicePlugin.deviceSplitCount": 20})
    assert parsed_args(objects(**values), "DaemonSet")["device_split_count"] == 20
    assert unused(**values) == ["devices.nvidia.deviceSplitCount"]


def test_a_fraction_can_be_set_on_the_command_line():
    assert (
        parsed_args(objects("--set=devicePlugin.deviceMemoryScaling=1.5"), "DaemonSet")["device_memory_scaling"] == 1.5
    )


def test_hami_s_own_defaults_that_we_cannot_follow_are_named():
    values = {
        "devicePlugin.nvidiaDriverRoot": "auto",
        "scheduler.service.httpTargetPort": 443,
        "scheduler.kubeScheduler.extraArgs": ["--policy-config-file=/config/config.json", "-v=4"],
        "scheduler.kubeScheduler.extraNewArgs": ["--config", "/config/config.yaml", "--profiling=false"],
    }
    extender, stock = pod_spec(objects(**nested(values)), "Deployment")["containers"]
    assert "--webhook-bind=:10250" in extender["args"]
    assert stock["command"][1:] == ["--config=/gate/config.yaml", "--secure-port=0", "-v=4", "--profiling=false"]
    assert {re.split(r"[=\[]", name)[0] for name in unused(**nested(values))} == set(values)


@pytest.mark.parametrize(
    ("values", "warning"),
    [
        ({"image.repository": "slicewise"}, "image.repository is the default"),
        ({"scheduler.admissionWebhook.enabled": False}, "scheduler.admissionWebhook.enabled is false"),
        ({"scheduler.customWebhook.enabled": True}, "only with scheduler.service.type=NodePort"),
        ({"scheduler.kubeScheduler.imageTag": "v1.20.0"}, "kube-scheduler 1.20 is not made for this cluster"),
        ({"global.managedNodeSelectorEnable": True}, "no effect without global.managedNodeSelector"),
        ({"device-config.content": "nvidia: {}", "scheduler.defaultMem": 5}, "do not reach it: defaultMemory."),
        ({"device-config.content": "hygon: {}\nnvidia: {knownMigGeometries: []}"}, "hygon, nvidia.knownmiggeometries."),
        (
            {"devicePlugin.nodeConfiguration.config": '{"nodeconfig": [{"nodelabelselector": {}}]}'},
            "names no single node",
        ),
    ],
)
def test_a_value_that_does_less_than_it_seems_to_is_warned_of(values, warning):
    text = notes("--kube-version=1.34.3", **nested({"image.repository": "a.example/slicewise"} | values))
    assert (warning in text, text.count("WARNING")) == (True, 1)


def test_keys_of_the_config_files_may_have_any_case():
    values = {
        "device-config.content": "NVIDIA: {DefaultMemory: 5}",
        "scheduler.defaultMem": 5,
        "devicePlugin.nodeConfiguration.config": '{"NodeConfig": [{"Name": "n1"}]}',
    }
    assert "WARNING" not in notes(*QUIET, **nested(values))


def test_without_the_webhook_nothing_of_it_is_left():
    rendered = objects(scheduler={"admissionWebhook": {"enabled": False}, "certManager": {"enabled": True}})
    assert not {"MutatingWebhookConfiguration", "Secret", "Certificate"} & {kind for kind, _ in rendered}
    args = parsed_args(rendered, "Deployment")
    assert [args[name] for name in ("webhook_bind", "webhook_configuration", "cert_file")] == [None] * 3


def test_every_value_has_a_fallback_that_is_its_default_or_empty():
    keys, values = (yaml.safe_load((CHART / name).read_text()) for name in ("files/keys.yaml", "values.yaml"))
    fallbacks, defaults = (by_path(tree, keys["fallbacks"]) for tree in (keys["fallbacks"], values))
    assert [path for path, default in defaults.items() if fallbacks[path] not in (default, False, "", [], {})] == []
    numbers = {path for path, value in fallbacks.items() if type(value) is int and not path.lower().endswith("port")}
    assert numbers == keys["ranges"].keys()


def test_the_values_of_the_first_release_render_as_today_s_do(tmp_path):
    """`helm upgrade --reuse-values` puts them in place of values.yaml."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(ROOT / "tests/fixtures/chart-values-0.1.0.yaml", chart / "values.yaml")
    everything = "--set=cambricon.enabled=true,devicePlugin.mps.enabled=true,prometheus.enabled=true"
    assert render(everything, chart=chart) == render(everything, "--set=devicePlugin.deviceListStrategy=envvar")
    assert "slicewise:20261226" in render("--is-upgrade", chart=chart, image={"tag": 20261226})


@pytest.mark.parametrize(
    ("flags", "selector"),
    [
        ([OPERATOR], {"nvidia.com/gpu.deploy.device-plugin": "true"}),
        ([FROM_HAMI], {"slicewise.io/plugin": "on"}),
        ([FROM_HAMI, OPERATOR], {"slicewise.io/plugin": "on", "nvidia.com/gpu.deploy.device-plugin": "true"}),
    ],
)
def test_our_values_files_move_the_plugin_off_the_label_gpu(flags, selector):
    assert pod_spec(objects(HAMI, *flags), "DaemonSet")["nodeSelector"] == selector


@pytest.mark.parametrize("helm", ["3", "4"])
def test_one_relabelling_stops_hami_s_plugin_and_starts_ours(tmp_path, helm):
    theirs = tmp_path / "hami.yaml"
    theirs.write_text("devicePlugin: {nvidiaNodeSelector: {gpu: null, example.com/sharing: hami}}")
    flags = f"--values={theirs}", FROM_HAMI
    assert pod_spec(objects(*flags), "DaemonSet")["nodeSelector"] == {"slicewise.io/plugin": "on"}
    assert "kubectl label node NAME example.com/sharing- slicewise.io/plugin=on" in notes(*flags, helm=helm)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {"repository": "projecthami/hami"}}, "names HAMi's image"),
        ({"devicePlugin": {"nodeConfiguration": {"config": "{"}}}, "nodeConfiguration.config is not JSON"),
        ({"devicePlugin": {"registerFormat": "xml"}}, "registerFormat"),
    ],
)
def test_a_wrong_value_fails_before_anything_is_made(values, cause):
    with pytest.raises(LabError, match=cause):
        render(**values)


def test_a_cleanup_release_has_no_scheduler_and_no_webhook():
    rendered = objects(cleanup=True)
    assert [kind for kind, _ in rendered if kind.startswith(("Deployment", "Mutating", "Validating"))] == []
    args = parsed_args(rendered, "DaemonSet")
    assert (args["command"], args["then_wait"], args["dry_run"]) == ("cleanup", True, False)


def test_promtool_accepts_the_alerts_and_every_query_and_sees_one_fire(tmp_path):
    promtool = program("promtool")
    rendered = objects(prometheus={"rules": True, "grafanaDashboard": True})
    rules = rendered["PrometheusRule", "hami-alerts"]["spec"]
    panels = json.loads(rendered["ConfigMap", "hami-grafana"]["data"]["slicewise.json"])["panels"]
    targets = [(panel["id"], target) for panel in panels if panel["type"] != "row" for target in panel["targets"]]
    queries = [{"record": f"panel:{panel}:{target['refId']}", "expr": target["expr"]} for panel, target in targets]
    rules["groups"].append({"name": "panels", "rules": queries})
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    assert "SUCCESS: 36 rules found" in run([promtool, "check", "rules", tmp_path / "rules.yaml"])

    documented = (ROOT / "docs/reference/metrics.md").read_text()
    names = set(re.findall(r"(?:hami|slicewise)_\w+", " ".join(r["expr"] for g in rules["groups"] for r in g["rules"])))
    assert [name for name in names if f"`{name.removesuffix('_bucket')}`" not in documented] == []

    runbook = (ROOT / "docs/tasks/alerts.md").read_text()
    assert [rule["alert"] for rule in rules["groups"][0]["rules"] if f"`{rule['alert']}`" not in runbook] == []

    first = rules["groups"][0]["rules"][0]
    firing = [{"exp_labels": first["labels"], "exp_annotations": first["annotations"]}]
    checks = [
        {"eval_time": at, "alertname": first["alert"], "exp_alerts": alerts}
        for at, alerts in (("2m", []), ("6m", firing))
    ]
    case = {
        "interval": "1m",
        "input_series": [{"series": "slicewise_leader", "values": "1 1 1 0 0 0 0"}],
        "alert_rule_test": checks,
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [case]}))
    assert "SUCCESS" in run([promtool, "test", "rules", tmp_path / "test.yaml"])
