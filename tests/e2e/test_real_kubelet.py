import json
import socket

from lab.release import NAME, NAMESPACE, wait_for_webhook
from tests.builders import REGISTER, container, pod, share
from tests.cluster import eventually
from tests.e2e.conftest import INSTALL
from tests.fake_nvml import NvmlMachine
from tests.kubelet_contract import KubeletContract, runs_as_assigned, start


class TestRealKubelet(KubeletContract):
    pass


def test_only_the_webhook_and_the_metrics_are_reachable_from_outside_the_pod(site):
    address = site.our_pod("scheduler")["status"]["podIP"]

    def is_open(port):
        with socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0

    assert [port for port in (80, 443, 8080, 8443, 9395, 10251, 10259) if is_open(port)] == [8443, 9395]


def test_a_pod_s_own_variable_cannot_show_it_other_cards(site):
    start(site, pod(container(mem=1000, env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])))
    assert runs_as_assigned(site, "p")["main"]["NVIDIA_VISIBLE_DEVICES"].startswith("GPU-")


def test_applying_the_rendered_chart_again_breaks_nothing(site):
    before = site.our_pod("scheduler")["metadata"]["uid"]
    rendered = site.plane.helm("template", *INSTALL, "--validate", "--is-upgrade")
    site.plane.kubectl("apply", "--filename=-", stdin=rendered)
    start(site, share(1000))
    runs_as_assigned(site, "p")
    assert site.our_pod("scheduler")["metadata"]["uid"] == before


def test_the_chart_s_plugin_finds_the_driver_under_a_driver_root(site):
    root = site.plane.folder / "driver"
    values = {
        "emulate": "",
        "nvidiaDriverRoot": str(root),
        "extraEnvs": [{"name": "FAKE_NVML_DIR", "value": "/driver-root"}],
    }
    site.plane.helm("upgrade", *INSTALL[:-1], "--values=-", "--wait", stdin=json.dumps({"devicePlugin": values}))
    eventually(lambda: "Driver Not Loaded" in site.log(site.our_pod("device-plugin"), "device-plugin"), within_s=60)

    NvmlMachine(root, root).install("H100-80GB", "H100-80GB")
    eventually(lambda: "H100" in site.space.node_annotation(site.node, REGISTER))
    wait_for_webhook(site.plane)
    start(site, share(70000))
    assert runs_as_assigned(site, "p")["main"]["NVIDIA_VISIBLE_DEVICES"].endswith("-1111-2222-3333-444444444444")


def test_uninstalling_leaves_no_webhook_and_harms_no_pod(site):
    start(site, share(1000))
    runs_as_assigned(site, "p")
    site.plane.helm("uninstall", NAME, f"--namespace={NAMESPACE}", "--wait")
    assert site.plane.kubectl("get", "mutatingwebhookconfigurations,validatingadmissionpolicies", "--output=name") == ""
    eventually(lambda: not (site.kubelet_dir / "device-plugins/nvidia-gpu.sock").exists())
    assert site.space.get("p")["status"]["containerStatuses"][0]["ready"]
