"""`slicewise selftest`: tries this machine's driver, and prints a report fit for a bug report."""

import json
import platform
import time
from argparse import Namespace
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version

from slicewise.terminal import printable
from vendors.nvidia._selftest.checks import Outcome, Verdict
from vendors.nvidia._selftest.suite import Plan, Suite
from vendors.nvidia.hardware.cards import Card
from vendors.nvidia.hardware.health import XidRules
from vendors.nvidia.hardware.nvml import NvmlCards

_LABELS = {Verdict.PASSED: "ok", Verdict.FAILED: "FAILED", Verdict.SKIPPED: "skipped"}
_CARD_LINE = (
    "card {index}: {model}, {memory_mib} MiB of which {reserved_mib} reserved, driver {driver}, "
    "compute capability {compute_capability}, {processes} processes, {id} {fault}"
)


def run(args: Namespace) -> int:
    started = time.monotonic()
    machine = _machine()
    if not args.json:
        print(printable(", ".join(f"{name} {value}" for name, value in machine.items())))
    outcomes: dict[str, Outcome] = {}
    with closing(NvmlCards(rules=XidRules())) as source:
        suite = Suite(source, Plan(args.card or "", args.limiter_dir, args.seconds, args.tolerance))
        for name, outcome in suite.run():
            if not args.json:
                for card in suite.cards if not outcomes else ():
                    print(printable(_card_line(card)))
                print(f"{_LABELS[outcome.verdict]:9}{name}: {printable(outcome.detail)}", flush=True)
            outcomes[name] = outcome

    counts = Counter(outcome.verdict for outcome in outcomes.values())
    seconds = round(time.monotonic() - started, 1)
    if args.json:
        report = {
            "passed": not counts[Verdict.FAILED],
            "seconds": seconds,
            "machine": machine,
            "cards": [_card_facts(card) for card in suite.cards],
            "checks": [{"name": name, **asdict(outcome)} for name, outcome in outcomes.items()],
        }
        print(json.dumps(report, indent=2))
    else:
        print(", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict), f"in {seconds:.0f} s")
    return 1 if counts[Verdict.FAILED] else 0


def _machine() -> dict[str, str]:
    return {
        "slicewise": version("slicewise"),
        "python": platform.python_version(),
        "kernel": platform.release(),
        "architecture": platform.machine(),
        "libc": " ".join(platform.libc_ver()),
    }


def _card_facts(card: Card) -> dict[str, object]:
    return {
        "index": card.index,
        "id": card.uuid,
        "model": card.name,
        "memory_mib": card.memory_mib,
        "reserved_mib": card.reserved_mib,
        "driver": card.driver_version,
        "compute_capability": ".".join(map(str, card.compute_capability)),
        "processes": len(card.processes),
        "fault": card.fault,
    }


def _card_line(card: Card) -> str:
    return _CARD_LINE.format_map(_card_facts(card)).rstrip()
