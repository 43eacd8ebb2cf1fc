"""What must hold on a card. Each check raises ProgramError if its program cannot go on."""

import os
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import median

from vendors.common.units import MIB
from vendors.nvidia._selftest.stage import Program, Stage

SHARE_MIB = 3000

_PIECE_MIB = 320  # Whole steps of a pool, and whole layers of a mipmap.
_MOST_UNCOUNTED_MIB = 64
_ROUNDING_MIB = 2
_SMALL_CORES = 20
_LARGE_CORES = 60
_KERNEL_S = 0.001
_FIRST_COUNT = 1_000_000
_WARM_UP_S = 2.0
_BUSY_PERCENT = 5
_LAUNCHES = 500
_TRIES = 60
_MOST_LAUNCH_RATIO = 1.5
_HARMLESS_LAUNCH_NS = 1000


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str
    figures: dict[str, float] = field(default_factory=dict)


def _judged(holds: bool, detail: str, **figures: float) -> Outcome:
    return Outcome(Verdict.PASSED if holds else Verdict.FAILED, detail, figures)


def check_cuda(stage: Stage) -> Outcome:
    """CUDA must agree with NVML on which card it is, and have all the memory that we register."""
    program = stage.launch(None)
    opened = program.ask("open")
    if opened["uuid"].lower() != stage.card.uuid.lower():
        return Outcome(Verdict.FAILED, f"CUDA opens {opened['uuid']}, as on a card in MIG mode; try another --card")
    usable_mib = program.ask("sizes_mib", stage.card.uuid)["cuMemGetInfo"]
    major, minor = divmod(opened["version"] // 10, 100)
    detail = f"CUDA {major}.{minor} has {usable_mib:.0f} MiB of the card, and we register {stage.card.usable_mib}"
    holds = stage.card.usable_mib <= usable_mib + _ROUNDING_MIB
    cure = "" if holds else "; set the difference as the agent's --memory-margin"
    return _judged(holds, detail + cure, usable_mib=usable_mib, registered_mib=stage.card.usable_mib)


def check_size(stage: Stage) -> Outcome:
    program = stage.start(stage.share(SHARE_MIB))
    sizes = program.ask("sizes_mib", stage.card.uuid)
    context_mib = SHARE_MIB - program.ask("free_mib")
    seen = ", ".join(f"{way} {mib:.0f}" for way, mib in sizes.items())
    if set(sizes.values()) != {SHARE_MIB}:
        return Outcome(Verdict.FAILED, f"a share of {SHARE_MIB} MiB sees {seen}")
    detail = f"a share of {SHARE_MIB} MiB sees {seen}; its context takes {context_mib:.0f}"
    return _judged(True, detail, context_mib=context_mib)


def check_kind(stage: Stage, program: Program, kind: str) -> Outcome:
    """`program` holds nothing, and has a share to itself."""
    program.ask("release_all")
    room_mib = program.ask("free_mib")
    if room_mib > SHARE_MIB:
        return Outcome(Verdict.FAILED, f"a share of {SHARE_MIB} MiB has {room_mib:.0f} free")
    if not program.ask("allocate", kind, _PIECE_MIB):
        return Outcome(Verdict.FAILED, f"{_PIECE_MIB} MiB were refused, with {room_mib:.0f} free")
    charged_mib = room_mib - program.ask("free_mib")
    program.ask("release_all")
    kept_mib = room_mib - program.ask("free_mib")
    if charged_mib != _PIECE_MIB or kept_mib:
        return Outcome(Verdict.FAILED, f"{_PIECE_MIB} MiB cost {charged_mib:.0f}, and {kept_mib:.0f} once freed")

    program.ask("allocate", "linear", room_mib - _PIECE_MIB + 2)
    before_mib = _used_mib(stage)
    if program.ask("allocate", kind, _PIECE_MIB):
        return Outcome(Verdict.FAILED, f"{_PIECE_MIB} MiB were granted, 2 past the limit")
    leaked_mib = _used_mib(stage) - before_mib
    if leaked_mib >= _PIECE_MIB and not _has_strangers(stage, ours=1):
        return Outcome(Verdict.FAILED, f"{_PIECE_MIB} MiB were refused, but the card lost {leaked_mib:.0f}")
    return Outcome(Verdict.PASSED, "charged, credited, and refused 2 MiB past the limit")


def check_processes(stage: Stage) -> Outcome:
    share = stage.share(SHARE_MIB)
    first = stage.start(share)
    alone_mib = first.ask("free_mib")
    second = stage.start(share)
    room_mib = second.ask("free_mib")
    if room_mib > SHARE_MIB or not second.ask("allocate", "linear", room_mib - 100):
        return Outcome(Verdict.FAILED, f"a second process is not held to the share: it has {room_mib:.0f} MiB free")
    if first.ask("allocate", "linear", 102):
        return Outcome(Verdict.FAILED, "two processes together got more than their share")
    second.kill()
    if not first.ask("allocate", "linear", alone_mib):
        return Outcome(Verdict.FAILED, "the memory of a killed process did not return")
    return Outcome(Verdict.PASSED, "two share one limit, and a killed one's memory returns")


def check_card_s_view(stage: Stage) -> Outcome:
    """The other checks take the limiter's word for what is used. This one asks the driver."""
    if _has_strangers(stage, ours=0):
        return Outcome(Verdict.SKIPPED, "other programs use the card; run it on an idle one")
    before_mib = _used_mib(stage)
    program = stage.start(stage.share(SHARE_MIB))
    program.ask("allocate", "linear", min(program.ask("free_mib"), SHARE_MIB))
    taken_mib = _used_mib(stage) - before_mib
    if not taken_mib:
        return Outcome(Verdict.SKIPPED, "NVML does not report this card's memory")
    holds = abs(taken_mib - SHARE_MIB) <= _MOST_UNCOUNTED_MIB
    return _judged(holds, f"a full share of {SHARE_MIB} MiB takes {taken_mib:.0f} of the card", taken_mib=taken_mib)


def check_cores(stage: Stage, *, length_s: float, tolerance: float) -> Outcome:
    if os.environ.get("CUDA_MPS_PIPE_DIRECTORY"):
        return Outcome(Verdict.SKIPPED, "MPS caps the cores here, and the limiter does not")
    if _has_strangers(stage, ours=0) and (stage.read_card().use.busy_percent or 0) > _BUSY_PERCENT:
        return Outcome(Verdict.SKIPPED, "other programs keep the card busy; run it on an idle one")
    alone = stage.start(None)
    count = round(_FIRST_COUNT * _KERNEL_S / _kernel_s(alone, _FIRST_COUNT))
    full_rate = 1 / _kernel_s(alone, count)
    alone.kill()

    programs = [stage.start(stage.share(SHARE_MIB, cores)) for cores in (_SMALL_CORES, _LARGE_CORES)]
    for program in programs:
        program.send("work", count, _WARM_UP_S, length_s)
    small, large = (100 * rate / full_rate for rate in stage.supervise_until_answered(programs))
    holds = abs(small - _SMALL_CORES) <= tolerance and abs(large - _LARGE_CORES) <= tolerance
    detail = f"shares of {_SMALL_CORES} and {_LARGE_CORES} do {small:.1f}% and {large:.1f}% of the work of a whole card"
    return _judged(holds, detail, small_percent=round(small, 1), large_percent=round(large, 1))


def check_launch_cost(stage: Stage) -> Outcome:
    """The two take turns, so that whatever slows the machine slows both."""
    bare, limited = stage.start(None), stage.start(stage.share(SHARE_MIB, cores=50))
    bare_tries, limited_tries = [], []
    for _ in range(_TRIES):
        bare_tries.append(bare.ask("time_launches", 0, _LAUNCHES))
        limited_tries.append(limited.ask("time_launches", 0, _LAUNCHES))
    bare_ns, limited_ns = (round(1e9 * median(tries) / _LAUNCHES) for tries in (bare_tries, limited_tries))
    holds = limited_ns <= max(_MOST_LAUNCH_RATIO * bare_ns, bare_ns + _HARMLESS_LAUNCH_NS)
    detail = f"{limited_ns} ns with the limiter and {bare_ns} without, from Python: {limited_ns / bare_ns:.2f} times"
    return _judged(holds, detail, bare_ns=bare_ns, limited_ns=limited_ns)


def _kernel_s(program: Program, count: int) -> float:
    """The best of many tries, so that neither a clock that is still rising nor a busy host counts."""
    launches = 10
    return float(min(program.ask("time_launches", count, launches) for _ in range(40)) / launches)


def _used_mib(stage: Stage) -> float:
    return (stage.read_card().use.memory_bytes or 0) / MIB


def _has_strangers(stage: Stage, *, ours: int) -> bool:
    """By their number, since NVML may name processes by the ids of another namespace."""
    return len(stage.read_card().processes) > ours
