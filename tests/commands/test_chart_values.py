"""HAMi's values, the values files that we ship, and the alerts and the dashboard."""

import json
import re
import shutil

import pytest
import yaml

from lab.errors import LabError
from lab.processes import run
from lab.tools import kubernetes_tools
from tests.builders import ROOT
from tests.commands.test_chart import objects, parsed_args, pod_spec, render
from tests.needs import program

CHART = ROOT / "charts/slicewise"
HAMI = f"--values={ROOT}/tests/fixtures/hami-values.yaml"


def warnings(tmp_path, *flags):
    """`helm template` prints no notes, so a copy of the chart renders their warnings as an object."""
    chart = shutil.copytree(CHART, tmp_path / "chart", dirs_exist_ok=True)
    (chart / "templates/notes.yaml").write_text('text: {{ include "slicewise.warnings" . | quote }}')
    return yaml.safe_load(run([kubernetes_tools() / "helm", "template", chart, "-s", "templates/notes.yaml", *flags]))[
        "text"
    ]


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


def test_what_has_no_effect_is_warned_of_and_nothing_of_our_own(tmp_path):
    policy, _, unknown = warnings(tmp_path, HAMI).partition("have no effect:")
    assert "failurePolicy is Ignore" in policy
    assert unknown.replace(",", " ").split() == [
        *(
            "dcuResourceName",
            "devicePlugin.image",
            "devices.ascend",
            "global.imageTag",
            "scheduler.extender.image",
            "version",
        )
    ]
    assert warnings(tmp_path, *(f"--values={each}" for each in CHART.glob("values-*.yaml"))) == ""

    def lacking(values, known):
        return [
            key for key, value in values.items() if key not in known or (known[key] != 1 and lacking(value, known[key]))
        ]

    assert lacking(*(yaml.safe_load((CHART / name).read_text()) for name in ("values.yaml", "files/keys.yaml"))) == []


@pytest.mark.parametrize(
    ("name", "selector"),
    [("gpu-operator", {"nvidia.com/gpu.deploy.device-plugin": "true"}), ("from-hami", {"slicewise.io/plugin": "on"})],
)
def test_our_values_files_move_the_plugin_off_the_label_gpu(name, selector):
    assert pod_spec(objects(HAMI, f"--values={CHART}/values-{name}.yaml"), "DaemonSet")["nodeSelector"] == selector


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
    queries = [{"record": f"panel:{p['id']}:{t['refId']}", "expr": t["expr"]} for p in panels for t in p["targets"]]
    rules["groups"].append({"name": "panels", "rules": queries})
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    assert "SUCCESS: 17 rules found" in run([promtool, "check", "rules", tmp_path / "rules.yaml"])

    documented = (ROOT / "docs/monitoring.md").read_text()
    names = set(re.findall(r"(?:hami|slicewise)_\w+", " ".join(r["expr"] for g in rules["groups"] for r in g["rules"])))
    assert [name for name in names if f"`{name.removesuffix('_bucket')}`" not in documented] == []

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
