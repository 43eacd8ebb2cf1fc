"""Leaving, and the commands of docs/tasks/migration.md as they are written. `hami/` stands in for HAMi's chart."""

import os
import re
import struct
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from lab.nodeinit import NODE_NAME
from lab.processes import run
from lab.release import NAME, NAMESPACE
from tests.builders import ALLOCATED, REGISTER, ROOT, share
from tests.cluster import Space, eventually
from tests.e2e.site import INSTALL, RealSite, read_env
from tests.kubelet_contract import runs_as_assigned, start
from tests.unit.vendors.test_inheritance import region

IN_NAMESPACE = f"--namespace={NAMESPACE}"
ADMISSION = "get", "mutatingwebhookconfigurations,validatingadmissionpolicies", "--output=name"


@pytest.fixture
def plain_release(plane):
    """Other tests leave other cards on the node."""
    plane.helm("upgrade", *INSTALL, "--wait")
    site = RealSite(plane, is_well=False)
    eventually(lambda: [card["devmem"] for card in site.space.cards(site.node)] == [40960] * 2, within_s=60)


def test_uninstalling_and_cleaning_up_leave_nothing_and_harm_no_pod(plain_release, site):
    start(site, share(1000))
    runs_as_assigned(site, "p")
    uid, folders = site.space.get("p")["metadata"]["uid"], site.kubelet_dir / "slicewise/containers"
    eventually(lambda: [folder.name for folder in folders.iterdir()] == [f"{uid}_main"])
    site.plane.helm("uninstall", NAME, IN_NAMESPACE, "--wait")
    assert site.plane.kubectl(*ADMISSION) == ""
    eventually(lambda: not list(site.kubelet_dir.glob("device-plugins/nvidia-gpu*")))

    site.plane.helm("install", *INSTALL, "--set=cleanup=true")
    eventually(lambda: REGISTER in site.log(site.our_pod("device-plugin"), "device-plugin"), within_s=60)
    site.plane.helm("uninstall", NAME, IN_NAMESPACE, "--wait")
    assert [key for key in site.space.node(site.node)["metadata"]["annotations"] if "kubernetes.io/" not in key] == []
    assert [folder.name for folder in folders.iterdir()] == [f"{uid}_main"]
    assert site.space.get("p")["status"]["containerStatuses"][0]["ready"]


def test_the_migration_page_takes_running_pods_to_us_and_back(plane, tmp_path):
    plane.helm("uninstall", NAME, IN_NAMESPACE, "--wait", "--ignore-not-found")
    values = "--set=devicePlugin.emulate=2xA100-40GB,global.gpuHookPath=/var/lib/kubelet/hook"
    plane.helm("install", "hami", ROOT / "tests/e2e/hami", IN_NAMESPACE, values, "--wait")
    space = Space(plane, plane.client_for(plane.token_for(NAMESPACE, "hami-scheduler")))

    site = SimpleNamespace(space=space, node=NODE_NAME, read_env=partial(read_env, plane))

    def wait_for_hami_s_plugin():
        eventually(lambda: space.node(NODE_NAME)["metadata"]["annotations"][REGISTER][:4] == "GPU-", within_s=60)
        eventually(lambda: space.allocatable(NODE_NAME) == "20")

    def start_as_hami(name):
        card = space.node_annotation(NODE_NAME, REGISTER).partition(",")[0]
        space.bind_by_hand(share(15000, name=name), NODE_NAME, f"{card},NVIDIA,15000,0:;")
        runs_as_assigned(site, name)
        return card

    (tmp_path / "charts").symlink_to(ROOT / "charts")
    path = os.pathsep.join([str(plane.tools), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**plane.tool_env, "PATH": path, "IMAGE": "slicewise", "POOL": f"kubernetes.io/hostname={NODE_NAME}"}
    steps = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tasks/migration.md").read_text(), re.DOTALL)

    def take_step():
        return run(["bash", "-e", "-c", f"cd {tmp_path}\n{steps.pop(0)}"], env=env)

    def doctor_says(text):
        def probe():
            said = subprocess.run(["slicewise", "doctor"], env=env, capture_output=True, text=True).stdout
            assert text in said, said
            return True

        eventually(probe, within_s=60)

    wait_for_hami_s_plugin()
    first_card = start_as_hami("theirs")
    blocked = plane.folder / NODE_NAME / "var/lib/kubelet/hook/vgpu/containers/uid_main/x.cache"
    blocked.parent.mkdir(parents=True)
    region(blocked, 2_008_953, 2_008_904, -1)

    take_step()
    doctor_says("next, scale HAMi's scheduler to 0")
    start(site, share(30000, name="across"))
    selector = "--selector=app.kubernetes.io/name=slicewise"
    said = plane.kubectl("logs", IN_NAMESPACE, selector, "--container=extender", "--tail=-1")
    assert ("also serves the name hami-scheduler" in said, "nodeName" in space.get("across")["spec"]) == (True, False)

    take_step()
    runs_as_assigned(site, "across")
    assert first_card not in space.get("across")["metadata"]["annotations"][ALLOCATED]
    doctor_says("next, move a node pool")

    take_step()
    start(site, share(10000, name="ours"))
    runs_as_assigned(site, "ours")
    assert space.cards(NODE_NAME)[0]["slicewise"]["version"] == 1
    assert struct.unpack_from("<i", blocked.read_bytes(), 2_008_904) == (0,)

    take_step()
    take_step()
    wait_for_hami_s_plugin()
    start_as_hami("theirs-again")
    statuses = [each["status"]["containerStatuses"][0] for each in space.api.get(space.pods)["items"]]
    assert [(each["ready"], each["restartCount"]) for each in statuses] == [(True, 0)] * 4
    assert (steps, plane.kubectl(*ADMISSION)) == ([], "")
