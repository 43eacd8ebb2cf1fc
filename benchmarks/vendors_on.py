"""What an NVIDIA pod pays for the other vendors being on: `python -m benchmarks.vendors_on [NODES]`.

Both sides run in this process, call by call in turn. A call is decoded, decided and encoded, but has no HTTP around it,
so a client would see ratios nearer to 1.
"""

import json
import sys
import time
from collections import defaultdict
from statistics import median

import msgspec

from benchmarks import fleet, waiting_pods
from kube.events import EventWriter
from placement.ledger.feed import Feed
from placement.ledger.ledger import Ledger
from protocol.family import Families
from protocol.objects import Node
from scheduler import wire
from scheduler.extender.extender import Extender
from scheduler.journal import Journal
from scheduler.line.waiting import WaitingLine
from scheduler.settings import SchedulerSettings
from vendors.catalog import all_families, every_family
from webhook.admission import WebhookSettings
from webhook.routes import review

_CALLS = 2000


class _Side:
    def __init__(self, families: Families, nodes: int) -> None:
        settings, self._webhook = SchedulerSettings(families), WebhookSettings(families)
        self._ledger = Ledger(clock=lambda: 0.0)
        feed = Feed(settings, self._ledger)
        for number in range(nodes):
            feed.put_node(msgspec.convert(fleet.node(number), Node))
        journal = Journal(EventWriter(None, component=""))  # type: ignore[arg-type]
        self._extender = Extender(settings, self._ledger, WaitingLine(), journal)

    def webhook_s(self, body: bytes) -> float:
        started_s = time.perf_counter()
        answer = msgspec.json.encode(review(body, self._webhook))
        elapsed_s = time.perf_counter() - started_s
        assert b'"allowed":true' in answer
        return elapsed_s

    def filter_s(self, body: bytes) -> float:
        started_s = time.perf_counter()
        usual = wire.decode_usual_filter(body)
        assert usual
        result = self._extender.place(*usual)
        msgspec.json.encode(result)
        elapsed_s = time.perf_counter() - started_s
        assert result.node_names
        self._ledger.cancel(usual[0].metadata.uid)
        return elapsed_s


def main(nodes: int) -> None:
    sides = {"none": _Side(all_families(), nodes), "all": _Side(every_family(), nodes)}
    names = [fleet.node_name(number) for number in range(nodes)]
    seconds: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for call in range(_CALLS):
        for case, mib in (("a replica", 1000), ("a pod like none before", 1001 + call)):
            pod = waiting_pods.pod_of({"gpu": 1, "gpumem": mib})
            pod["metadata"] |= {"name": f"pod-{call}", "namespace": "default", "uid": f"{call}-{mib}"}
            request = {"uid": "1", "operation": "CREATE", "namespace": "default", "object": pod}
            admission = json.dumps({"apiVersion": "admission.k8s.io/v1", "request": request}).encode()
            filtering = json.dumps({"Pod": pod, "Nodes": None, "NodeNames": names}, separators=(",", ":")).encode()
            for name in sorted(sides, reverse=call % 2 == 1):
                seconds[f"The webhook, for {case}", name].append(sides[name].webhook_s(admission))
                seconds[f"`/filter`, for {case}", name].append(sides[name].filter_s(filtering))

    print(f"| Median of {_CALLS} calls, on {nodes} nodes | None on | All on | Ratio |\n|---|---|---|---|")
    for case in sorted({case for case, _ in seconds}):
        none_s, all_s = median(seconds[case, "none"]), median(seconds[case, "all"])
        print(f"| {case} | {none_s * 1e6:.0f} µs | {all_s * 1e6:.0f} µs | {all_s / none_s:.2f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
