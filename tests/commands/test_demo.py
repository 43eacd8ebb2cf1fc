"""The demo, from a wheel that is installed outside the checkout."""

import os
import re
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from lab.processes import run
from lab.tools import kubernetes_tools
from tests.builders import ROOT, container, pod, share


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The new environment borrows our libraries. Their folder's own .pth files, and so the checkout, are not read."""
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip"]
    # From a copy, since the build rewrites the limiter, which tests in other lanes are reading.
    source = shutil.copytree(
        ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "*.so", "build")
    )
    run([*pip, "wheel", "--no-deps", "--no-build-isolation", f"--wheel-dir={folder}", source])
    run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"])
    run([*pip, f"--python={folder}/venv/bin/python", "install", "--no-deps", *folder.glob("*.whl")])
    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    return folder / "venv/bin"


@pytest.fixture
def demo(installed):
    kubernetes_tools()
    with tempfile.TemporaryDirectory() as scratch:
        started = []

        def start(*args):
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": scratch}
            env = {**os.environ, "TMPDIR": scratch, "COLUMNS": "200"}
            started.append(subprocess.Popen([installed / "slicewise", "demo", *args], env=env, **options))
            return started[-1]

        yield start
        with started[0] as process:
            process.kill()
        assert list(Path(scratch).iterdir()) == []
        assert [link for link in Path("/proc").glob("[0-9]*/cwd") if scratch in folder_of(link)] == []


def folder_of(link):
    try:
        return str(link.readlink())
    except OSError:
        return ""


def test_both_names_of_the_command_work_without_the_checkout(installed):
    assert {run([installed / name, "--version"]) for name in ("slicewise", "kubectl-slicewise")} == {
        "slicewise 0.1.0\n"
    }
    libraries = {path.name for path in installed.parent.glob("lib/*/site-packages/vendors/nvidia/limits/*.so")}
    assert libraries == {"libvgpu-x86_64.so", "libvgpu-aarch64.so"}
    assert str(installed.parent) in run([installed / "python", "-I", "-c", "import protocol; print(protocol.__file__)"])


def test_the_demo_says_who_got_which_card_and_why_one_pod_waits(demo):
    process = demo()
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert re.search(r"share +main +node-\w +GPU-\w{8} +3000 +30\n", output)
    assert re.search(r"claim +\(claim gpu\) +node-\w +GPU-\w{8} +4096 +30\n", output)
    assert re.search(r"whole-t4 +main +node-b +GPU-\w{8} +15360 +100\n", output)
    assert re.search(r"slice +main +node-d +GPU-\w{8} 2g.12gb +11968 +50\n", output)
    assert len(re.findall(r"mlu-ring +main +node-e +MLU-\w{8} +32768 +100\n", output)) == 2
    assert re.search(r"ascend +main +node-i +node-i-dev\d +16384 +0\n", output)
    assert re.search(r"whole-h100 +node-f +its plugin's choice", output)
    assert re.findall(r"Why (\S+) waits\n.*needs 50000 MiB, the best card has", output) == ["too-big"]
    assert output.count("Why ") == 1
    runs = re.findall(r"train-[ab] +4 +4 +node-g, node-h +(\d+) +(\d+) *\n", output)
    (_, first_ended), (second_started, _) = sorted((int(started), int(ended)) for started, ended in runs)
    assert first_ended <= second_started
    assert re.findall(r"\nvision +l4 +3 +- +(\d) +(\d)", output) == [("6", "3"), ("4", "1")]
    assert re.findall(r"\nspeech +l4 +3 +- +(\d)", output) == ["0", "2"]
    assert len(re.findall(r"vision/sweep-\S+ was evicted to make room for pod speech/", output)) == 2
    assert re.search(r"1 move would empty 1 node with 3 cards: node-[gh]", output)
    assert re.search(r"The replicas now run on (node-[gh]) and \1\.", output)
    assert re.search(r"default/whole-t4 +node-b +1 +15360 MiB of .*T4 +20", output)
    assert re.search(r"GPU-HOURS.*COST\n(default|vision) +0\.\d*[1-9]", output)


def test_the_demo_applies_a_user_s_file_and_stays_up_until_ctrl_c(demo, installed, tmp_path):
    template = pod(container(mem="2Gi"), labels={"app": "web"})
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": {"app": "web"}},
        "template": {key: template[key] for key in ("metadata", "spec")},
    }
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    text = yaml.safe_dump_all([deployment, pod(container(), name="plain"), share("4096m")])
    (tmp_path / "my pods.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")

    process = demo("--keep", "-f", tmp_path / "my pods.yaml")
    output = "".join(
        iter(lambda: (line := process.stdout.readline()) and (line * ("kubectl get pods" not in line)), "")
    )
    assert len(re.findall(r"web-\S+ +main +node-\w +GPU-\w{8} +2048 +0\n", output)) == 2, output
    assert re.search(r"plain +node-\w +none", output)
    assert "so write 4096" in output
    kubeconfig = re.search(r"export KUBECONFIG=(\S+)", output)[1]
    assert run([kubernetes_tools() / "kubectl", "get", "pods", f"--kubeconfig={kubeconfig}"]).count("Running") == 3
    rollout = ["rollout", "status", "deployment/web", "--timeout=60s", f"--kubeconfig={kubeconfig}"]
    assert "successfully rolled out" in run([kubernetes_tools() / "kubectl", *rollout])
    assert "ok       dra" in run([installed / "slicewise", "doctor", f"--kubeconfig={kubeconfig}"])

    process.send_signal(signal.SIGINT)
    assert (process.communicate()[0], process.returncode) == ("", 130)


def test_ctrl_c_during_start_up_leaves_nothing(demo):
    process = demo()
    assert "etcd" in process.stdout.readline()
    assert "Slicewise" in process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[0], process.returncode) == ("", 130)
