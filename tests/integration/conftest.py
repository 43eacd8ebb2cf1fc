"""One real control plane with the chart applied. Each test has its own namespace and nodes."""

import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from lab.client import HttpError
from lab.controlplane import ControlPlane
from lab.processes import run
from lab.release import Release
from lab.tools import kubernetes_tools
from tests.cluster import Space
from tests.forks import ForkingProcesses
from tests.integration.gangs import Gangs
from tests.integration.rig import Rig
from tests.integration.teams import Teams

POD_GROUP_FLAGS = {"feature_gates": "GenericWorkload=true", "runtime_config": "scheduling.k8s.io/v1beta1=true"}


@pytest.fixture(scope="package")
def plane():
    tools = kubernetes_tools()
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, ForkingProcesses(Path(folder)) as processes:
        started = ControlPlane(Path(folder), tools, processes)
        if int(run([tools / "kube-apiserver", "--version"]).split(".")[1]) >= 37:
            started.more_api_flags = POD_GROUP_FLAGS
        started.start()
        yield started


@pytest.fixture(scope="package")
def release(plane):
    gangs = {"gangs": {"levels": ["example.com/block", "example.com/rack"]}, "takeOverSchedulers": ["taken-over"]}
    scheduler = {"overwriteEnv": True, "preemption": True, "resizeNamespaces": ["*"], **gangs}
    scheduler["queues"] = {"existingConfigMap": "queues"}  # It exists only during the tests of queues.
    scheduler["defrag"] = {"enabled": True, "after": "0s", "emptyNodes": {"schedule": "0 0 29 2 *"}}
    installed = Release(plane, {"scheduler": scheduler})
    installed.start_scheduler()
    installed.start_kube_scheduler()
    installed.wait_until_ready()
    return installed


@pytest.fixture
def space(plane, release):
    made = Space(plane, plane.client_for(release.scheduler_token))
    yield made
    made.clear()


@pytest.fixture
def rig(plane, release, space):
    made = Rig(plane, release, space)
    yield made
    made.close()


@pytest.fixture
def gangs(rig):
    made = Gangs(rig)
    yield made
    made.delete_jobs()


@pytest.fixture
def teams(rig):
    made = Teams(rig)
    yield made
    made.close()


@pytest.fixture
def create(space):
    """Posts an object that is deleted after the test."""
    with ExitStack() as undo:

        def delete(path):
            with suppress(HttpError):  # The test may have applied a cure.
                space.api.delete(path)

        def post(collection, body):
            path = f"{collection}/{space.api.post(collection, body)['metadata']['name']}"
            undo.callback(delete, path)
            return path

        yield post
