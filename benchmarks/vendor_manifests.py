"""Whether manifests for the other vendors run on stand-in nodes: `python -m benchmarks.vendor_manifests FOLDER...`.

The chart is installed with every vendor on, and each family has a node. The manifests are applied one at a time.
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from benchmarks.vendor_cases import Json
from lab.controlplane import ControlPlane
from lab.errors import LabError
from lab.processes import Processes
from lab.release import Release
from lab.report import why_not_running
from lab.tools import kubernetes_tools
from protocol import keys
from vendors.catalog import every_family
from vendors.common.third_party import ThirdPartyFamily, sample_id

_PODS = "/api/v1/pods"
_WAIT_S = 30


def _layouts(pods: Sequence[Json]) -> Iterator[tuple[str, str]]:
    """One more node for each manifest that wants a certain device, or any model but the usual one."""
    for word, family in every_family().items():
        if not isinstance(family, ThirdPartyFamily):
            continue
        yield word.lower(), f"8x{word}@vendor"
        selectors = family.description.selectors
        for number, pod in enumerate(pods):
            name, annotations = f"{word.lower()}-for-{number}", pod["metadata"].get("annotations") or {}
            if family.names.count_resource not in str(pod["spec"]):
                continue
            if wanted := annotations.get(selectors.ids):
                yield name, f"1x{word},{sample_id(name, 0)}>{wanted.partition(',')[0]}@vendor"
            elif selectors.not_models in annotations:
                yield name, f"1x{word},{family.sample.model}>{word}-other@vendor"


def _pods_of(path: Path) -> list[Json]:
    """With their names in lower case, or Kubernetes would refuse some under any scheduler."""
    pods = [pod for pod in yaml.safe_load_all(path.read_text()) if pod]
    for named in (each for pod in pods for each in (pod["metadata"], *pod["spec"]["containers"])):
        named["name"] = named["name"].lower()
    return pods


def _outcome(plane: ControlPlane, path: Path) -> tuple[bool, str]:
    def running() -> list[Json] | None:
        pods: list[Json] = plane.client.get(_PODS)["items"]
        return pods if pods and all(pod["status"]["phase"] == "Running" for pod in pods) else None

    try:
        plane.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all(_pods_of(path)))
        pods = plane.processes.wait_for("its pods", running, timeout_s=_WAIT_S)
    except LabError as error:
        return False, " ".join(map(why_not_running, plane.client.get(_PODS)["items"])) or str(error)
    finally:
        for namespace in {pod["metadata"]["namespace"] for pod in plane.client.get(_PODS)["items"]}:
            plane.client.request("DELETE", f"/api/v1/namespaces/{namespace}/pods", {"gracePeriodSeconds": 0})
    is_ours = all(keys.ASSIGNED_NODE in pod["metadata"].get("annotations", {}) for pod in pods)
    return is_ours, ", ".join(pod["spec"]["nodeName"] for pod in pods)


def main(folders: Sequence[str]) -> int:
    paths = [path.absolute() for folder in folders for path in sorted(Path(folder).rglob("*.yaml"))]
    pods = [pod for path in paths for pod in _pods_of(path)]
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, Processes(Path(folder)) as processes:
        plane = ControlPlane(Path(folder), kubernetes_tools(), processes)
        plane.start()
        release = Release(plane, {"vendors": ["all"]})
        release.start_nodes(dict(_layouts(pods)))
        release.start_scheduler()
        release.start_kube_scheduler()
        release.wait_until_ready()
        placed = 0
        for path in paths:
            is_placed, detail = _outcome(plane, path)
            placed += is_placed
            print(f"{'runs  ' if is_placed else 'FAILED'}  {path.parent.name}/{path.name}: {detail}", flush=True)
    print(f"{placed} of {len(paths)} manifests run, with {len(pods)} pods in all")
    return 0 if paths and placed == len(paths) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
