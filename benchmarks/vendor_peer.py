"""HAMi's scheduler as a black box beside ours, on seeded random nodes and pods of each of its other back ends.

    python -m benchmarks.vendor_peer --device-config FILE --peer 'COMMAND --http_bind={address} ...'

The peer runs on a real API server. Our webhook and extender run in this process, on the same objects. Each pod goes
through both; then it is bound where the peer put it, so both always start from the same bookings.
"""

import argparse
import base64
import json
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from random import Random

import jsonpatch
import msgspec

from benchmarks.contender import Contender, running
from benchmarks.vendor_cases import BACK_ENDS, Json, node_of, pod_for
from benchmarks.vendor_differences import Case, cause_of, devices_of
from lab.controlplane import ControlPlane
from lab.processes import Processes
from lab.tools import kubernetes_tools
from placement.ledger.feed import Feed
from placement.ledger.ledger import Ledger
from placement.ledger.records import Plan
from protocol import keys
from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.quantity import parse_quantity
from protocol.refusals import Refusal
from scheduler.binder.binding import describe_plan
from slicewise.cli.entry import build_parser
from slicewise.config.files import apply_device_config
from slicewise.config.placement import placement_settings
from webhook.admission import DeniedError, WebhookSettings, admit

_PODS = "/api/v1/namespaces/default/pods"
_COLUMNS = ("pods", "both refuse", "both admit", "neither fits", "both fit", "compared", "same bytes", "same but order")


class Ours:
    def __init__(self, device_config: Path) -> None:
        args = build_parser().parse_args(["scheduler", "--vendors=all"])
        apply_device_config(device_config, args, args.options)
        self._settings = placement_settings(args, own_namespace="kube-system")
        self._webhook = WebhookSettings(self._settings.families)
        self._ledger = Ledger(clock=time.monotonic)
        self.feed = Feed(self._settings, self._ledger)

    def admitted(self, raw: Json) -> Json | str:
        try:
            patched: Json = jsonpatch.apply_patch(raw, admit(msgspec.convert(raw, Pod), self._webhook).operations)
        except (InputError, DeniedError) as error:
            return str(error)
        return patched

    def binding(self, raw: Json, node_name: str, only_ids: set[str] | None = None) -> dict[str, str] | str:
        """The annotations, with the lock among them if it takes one; or why the pod does not fit."""
        pod, node = msgspec.convert(raw, Pod), self._ledger.nodes[node_name]
        inventory = node.inventory
        if only_ids:
            self._ledger.set_inventory(
                node_name, replace(inventory, cordoned=frozenset(inventory.rows.keys() - only_ids))
            )
        fitter = self._settings.fitter_for(pod)
        outcome = self._ledger.place(fitter, node_name)
        was_found = bool(list(self._ledger.fits(fitter, [node_name])))
        self._ledger.set_inventory(node_name, inventory)
        if was_found == isinstance(outcome, Refusal):
            raise AssertionError(f"the search and the fit disagree on {pod.full_name}")
        if isinstance(outcome, Refusal):
            return str(outcome)
        described = describe_plan(Plan(pod, fitter, node_name, outcome), node, under_quota=False)
        return described.annotations | dict.fromkeys(described.locks, "taken")


class Peer:
    def __init__(self, plane: ControlPlane, process: Contender) -> None:
        self._api = plane.client
        self._process = process

    def admitted(self, raw: Json) -> Json | str:
        kind, resource = {"version": "v1", "kind": "Pod"}, {"version": "v1", "resource": "pods"}
        request = {"uid": "1", "kind": kind, "resource": resource, "operation": "CREATE", "object": raw}
        review = _body(apiVersion="admission.k8s.io/v1", kind="AdmissionReview", request=request)
        response = self._process.call("/webhook", review)[1]["response"]
        if not response["allowed"]:
            return str(response["status"]["message"])
        patched: Json = jsonpatch.apply_patch(raw, json.loads(base64.b64decode(response.get("patch", "W10="))))
        return patched

    def bind(self, created: Json, node_name: str) -> tuple[Json, dict[str, str]] | str:
        """The bound pod and what was written for it, or why it does not fit."""
        answer = self._process.call("/filter", _body(Pod=created, NodeNames=[node_name]))[1]
        if not answer.get("NodeNames"):
            return str((answer.get("FailedNodes") or {}).get(node_name) or answer["Error"])
        name, uid = created["metadata"]["name"], created["metadata"]["uid"]
        call = _body(PodName=name, PodNamespace="default", PodUID=uid, Node=node_name)
        if error := self._process.call("/bind", call)[1]["Error"]:
            raise RuntimeError(f"the peer cannot bind {name}: {error}")
        bound, before = self._api.get(f"{_PODS}/{name}"), created["metadata"].get("annotations", {})
        written = {key: value for key, value in bound["metadata"]["annotations"].items() if key not in before}
        node_path = f"/api/v1/nodes/{node_name}"
        if keys.NODE_LOCK in self._api.get(node_path)["metadata"].get("annotations", {}):
            self._api.patch(node_path, {"metadata": {"annotations": {keys.NODE_LOCK: None}}})
            written[keys.NODE_LOCK] = "taken"
        return bound, written


def _body(**fields: object) -> bytes:
    return json.dumps(fields).encode()


def _as_stored(raw: Json) -> Json:
    """What admission may change, once the API server has made each request equal its limit."""
    spec = raw["spec"]
    containers = [*spec.get("initContainers", ()), *spec["containers"]]
    for container in containers:
        if limits := container["resources"].get("limits"):
            container["resources"] = {"limits": limits, "requests": dict(limits)}
    numbers = [
        {key: str(parse_quantity(n)) for key, n in each["resources"].get("limits", {}).items()} for each in containers
    ]
    return {
        "scheduler": spec.get("schedulerName"),
        "runtime class": spec.get("runtimeClassName"),
        "annotations": raw["metadata"].get("annotations") or {},
        "limits": numbers,
        "env": [each.get("env", []) for each in containers],
    }


def _without_times(annotations: dict[str, str]) -> dict[str, str]:
    """A time is compared by its number of digits, which tells its unit."""
    return {key: re.sub(r"\d", "0", value) if "time" in key.lower() else value for key, value in annotations.items()}


def _in_any_order(annotations: dict[str, str]) -> dict[str, list[str]]:
    """A container's devices may come in any order. Which container has which is checked before."""
    return {
        key: sorted(re.split(r"[:;]" if "allocate" in key and ":;" in value else r"[,\[\]]", value))
        for key, value in annotations.items()
    }


class Comparison:
    def __init__(self, plane: ControlPlane, ours: Ours, peer: Peer) -> None:
        self._api, self._ours, self._peer = plane.client, ours, peer
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.differences: list[Case] = []
        self._in_use: set[str] = set()

    def try_pod(self, back_end: str, node_name: str, raw: Json) -> None:
        counts = self.counts[back_end]
        counts["pods"] += 1

        def differ(step: str, ours: object, theirs: object) -> None:
            self.differences.append(
                Case(
                    back_end,
                    step,
                    raw,
                    [each for each in self._in_use if each.startswith(f"{node_name}-")],
                    ours,
                    theirs,
                )
            )

        ours, theirs = self._ours.admitted(raw), self._peer.admitted(raw)
        if isinstance(ours, str) or isinstance(theirs, str):
            if isinstance(ours, str) and isinstance(theirs, str):
                counts["both refuse"] += 1
            else:
                differ(
                    "admission", ours if isinstance(ours, str) else None, theirs if isinstance(theirs, str) else None
                )
            return None
        if _as_stored(ours) != _as_stored(theirs):
            return differ("admission", _as_stored(ours), _as_stored(theirs))
        counts["both admit"] += 1

        created = self._api.post(_PODS, theirs)
        planned, outcome = self._ours.binding(created, node_name), self._peer.bind(created, node_name)
        if isinstance(outcome, str):
            counts["neither fits"] += isinstance(planned, str)
            return None if isinstance(planned, str) else differ("verdict", planned, outcome)
        bound, written = outcome
        if isinstance(planned, str):
            differ("verdict", planned, written)
        else:
            counts["both fit"] += 1
            if devices_of(planned) != devices_of(written):  # The choice was free, so force the peer's on us.
                planned = self._ours.binding(created, node_name, set().union(*devices_of(written)))
            if isinstance(planned, str):
                differ("choice", planned, written)
            elif devices_of(planned) == devices_of(written):
                counts["compared"] += 1
                our_bytes, their_bytes = _without_times(planned), _without_times(written)
                if our_bytes == their_bytes:
                    counts["same bytes"] += 1
                elif _in_any_order(our_bytes) == _in_any_order(their_bytes):
                    counts["same but order"] += 1
                else:
                    differ("annotations", our_bytes, their_bytes)
        self._in_use.update(*devices_of(written))
        return self._ours.feed.put_pod(msgspec.convert(bound, Pod))

    def report(self) -> int:
        """Prints it, and returns how many differences have no cause that the docs list."""
        causes = Counter((case.back_end, cause_of(case)) for case in self.differences)
        print(f"| Back end | {' | '.join(_COLUMNS)} | differences |\n" + "|---" * (len(_COLUMNS) + 2) + "|")
        for back_end, counts in self.counts.items():
            listed = ", ".join(f"{cause or 'UNLISTED'} {n}" for (name, cause), n in causes.items() if name == back_end)
            print(f"| {back_end} | {' | '.join(str(counts[column]) for column in _COLUMNS)} | {listed} |")
        unlisted = [case for case in self.differences if not cause_of(case)]
        for case in unlisted:
            print(json.dumps(case._asdict()), file=sys.stderr)
        return len(unlisted)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, help="with every back end on; it may name {address} and {metrics}")
    parser.add_argument("--device-config", type=Path, required=True, help="the one that the peer reads")
    parser.add_argument("--nodes", type=int, default=20, help="of each back end")
    parser.add_argument("--pods", type=int, default=12, help="for each node")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    chance, ours = Random(args.seed), Ours(args.device_config)
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, Processes(Path(folder)) as processes:
        plane = ControlPlane(Path(folder), kubernetes_tools(), processes)
        plane.start()
        sites = []
        for make in BACK_ENDS:
            for number in range(args.nodes):
                name = f"{make.__name__.replace('_', '-')}-{number}"
                site = make(chance, name)
                node = plane.client.post("/api/v1/nodes", node_of(site, name))
                ours.feed.put_node(msgspec.convert(node, Node))
                sites.append((make.__name__, name, [pod_for(site, chance, f"{name}-{n}") for n in range(args.pods)]))
        with running(plane, args.peer, name="peer") as process:
            comparison = Comparison(plane, ours, Peer(plane, process))
            for back_end, name, pods in sites:
                for raw in pods:
                    comparison.try_pod(back_end, name, raw)
    return 1 if comparison.report() else 0


if __name__ == "__main__":
    sys.exit(main())
