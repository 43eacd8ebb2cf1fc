"""`slicewise selftest`: tries this machine's driver, and prints a report fit for a bug report."""

import json
import platform
import time
from argparse import Namespace
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from msgspec import Struct

from slicewise.config.records import settings_from
from slicewise.terminal import printable
from vendors.nvidia._selftest.checks import Verdict
from vendors.nvidia._selftest.suite import Plan, Suite
from vendors.nvidia.hardware.cards import Card
from vendors.nvidia.hardware.health import XidRules
from vendors.nvidia.hardware.nvml import NvmlCards

_LABELS = {Verdict.PASSED: "ok", Verdict.FAILED: "FAILED", Verdict.SKIPPED: "skipped"}
_CARD_LINE = (
    "card {index}: {model}, {memory_mib} MiB of which {reserved_mib} reserved, driver {driver}, "
    "compute capability {compute_capability}, {processes} processes, {id} {fault}"
)


class _Flags(Struct, frozen=True):
    json: bool
    card: str | None
    seconds: int
    tolerance: int
    limiter_dir: Path | None


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    plan = Plan(flags.card or "", flags.limiter_dir, flags.seconds, flags.tolerance)
    has_passed = _report_as_json(plan) if flags.json else _report_as_lines(plan)
    return 0 if has_passed else 1


def _report_as_lines(plan: Plan) -> bool:
    """Each line is printed as soon as it is known. Returns whether no check failed."""
    started = time.monotonic()
    print(printable(", ".join(f"{name} {value}" for name, value in _machine().items())))
    counts: Counter[Verdict] = Counter()
    with closing(NvmlCards(rules=XidRules())) as source:
        suite = Suite(source, plan)
        for number, (name, outcome) in enumerate(suite.run()):
            if number == 0:  # The first check finds the cards.
                for card in suite.cards:
                    print(printable(_card_line(card)))
            print(f"{_LABELS[outcome.verdict]:9}{name}: {printable(outcome.detail)}", flush=True)
            counts[outcome.verdict] += 1
    totals = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict)
    print(f"{totals} in {time.monotonic() - started:.0f} s")
    return not counts[Verdict.FAILED]


def _report_as_json(plan: Plan) -> bool:
    """Returns whether no check failed."""
    started = time.monotonic()
    with closing(NvmlCards(rules=XidRules())) as source:
        suite = Suite(source, plan)
        outcomes = dict(suite.run())
    has_passed = all(outcome.verdict is not Verdict.FAILED for outcome in outcomes.values())
    report = {
        "passed": has_passed,
        "seconds": round(time.monotonic() - started, 1),
        "machine": _machine(),
        "cards": [_card_facts(card) for card in suite.cards],
        "checks": [{"name": name, **asdict(outcome)} for name, outcome in outcomes.items()],
    }
    print(json.dumps(report, indent=2))
    return has_passed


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
