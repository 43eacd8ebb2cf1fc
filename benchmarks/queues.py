"""`/filter` beside many queues and waiting jobs, against the same scheduler with none."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median, quantiles

from benchmarks import fleet
from benchmarks.bench import Bench, in_turns, show, show_heads
from benchmarks.contender import Contender, Entrant, idle_percent, resident_mib
from benchmarks.waiting_pods import pod_of

_QUEUES, _WAITING = 500, 5000
_TEAMS_OF_A_DEPARTMENT = 10
_TURNS, _CALLS_IN_A_TURN = 10, 100
_CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


def compare(bench: Bench, plain: Entrant) -> None:
    queued = plain._replace(name="queues", command=f"{plain.command} --queues=kube-system/queues")
    bench.plane.client.post(_CONFIG_MAPS, {"metadata": {"name": "queues"}, "data": {"queues.yaml": _queues()}})
    names = json.dumps(list(map(fleet.node_name, range(bench.nodes))), separators=(",", ":"))
    with ExitStack() as stack:
        contenders = [stack.enter_context(bench.warmed_up(entrant)) for entrant in (plain, queued)]
        for pod in _waiting_pods():
            if contenders[1].call("/filter", _body(pod, names))[1].get("NodeNames"):
                raise SystemExit("a pod that was to wait has been placed")
        time.sleep(10)  # The remedies look at each once.
        show_heads("`/filter`", "No queues", "p99", f"{_QUEUES} queues, {_WAITING} jobs waiting", "p99", "Times")
        for case, frees_room in (("A new pod", False), ("Room has come free before each call", True)):
            runs = [_run(contenders, names, frees_room=frees_room) for _ in range(bench.runs)]
            figures = (f"{median(each):.2f} ms" for each in zip(*runs, strict=True))
            show(case, *figures, f"{median(run[2] / run[0] for run in runs):.2f}")
        time.sleep(20)  # The reservations lapse.
        busy, memory = idle_percent(contenders[1].pid, 60), resident_mib(contenders[1].pid)
        print(f"\nWhile they wait it takes {busy:.0f}% of a core, and at most {memory:.0f} MiB.", flush=True)
    bench.plane.client.delete(f"{_CONFIG_MAPS}/queues")


def _queues() -> str:
    """Every other team is at its limit. The pods that run are borrowers, but too young to be evicted."""
    queues: dict[str, object] = {"serving": {"namespaces": ["serving"], "guarantee": 100, "limit": 100_000}}
    for number in range(_QUEUES):
        own = {"limit": 0} if number % 2 else {"guarantee": 2, "weight": 1 + number % 3}
        queues[f"d{number // _TEAMS_OF_A_DEPARTMENT}/team-{number}"] = {"namespaces": [f"team-{number}"], **own}
    return json.dumps({"queues": queues, "reserveAfter": "0s", "minRuntime": "1000000h"})


def _waiting_pods() -> Iterator[fleet.Json]:
    """Those at a limit would fit. The others need 8 whole cards, and one of them has a reservation."""
    for number in range(_WAITING):
        team = number % _QUEUES
        whole_node = pod_of({"gpu": 8, "gpumem-percentage": 100, "gpucores": 100})
        pod = fleet.pod("", number // _QUEUES, namespace="") if team % 2 else whole_node
        pod["metadata"] |= {"name": f"w{number}", "namespace": f"team-{team}", "uid": str(uuid.uuid4())}
        yield pod


def _run(contenders: list[Contender], names: str, *, frees_room: bool) -> list[float]:
    """The median and the p99 of each. A pod that is filtered again first gives up the room that it had."""
    times_ms: dict[Contender, list[float]] = {contender: [] for contender in contenders}
    for contender in in_turns(contenders, _TURNS):
        uid = str(uuid.uuid4())
        for number in range(_CALLS_IN_A_TURN):
            pod = fleet.pod(f"p{number}", number, namespace="serving")
            pod["metadata"]["uid"] = uid if frees_room else str(uuid.uuid4())
            seconds, answer = contender.call("/filter", _body(pod, names))
            if not answer.get("NodeNames"):
                raise SystemExit(f"a pod that fits was refused: {str(answer)[:300]}")
            times_ms[contender].append(1000 * seconds)
    return [figure for each in times_ms.values() for figure in (median(each), quantiles(each, n=100)[-1])]


def _body(pod: fleet.Json, names: str) -> bytes:
    return f'{{"Pod":{json.dumps(pod)},"Nodes":null,"NodeNames":{names}}}'.encode()
