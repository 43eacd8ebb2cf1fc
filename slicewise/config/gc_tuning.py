"""Keeping the garbage collector's pauses short in a process that holds a large ledger."""

import gc
import time

_LONGEST_PAUSE_S = 0.015


def keep_pauses_short() -> None:
    """A full collection walks every object. When one gets slow, its survivors are left out of later ones.

    They are still freed by their reference counts, and the ledger has no cycles.
    """
    started = 0.0

    def watch(phase: str, info: dict[str, int]) -> None:
        nonlocal started
        if phase == "start":
            started = time.perf_counter()
        elif info["generation"] == 2 and time.perf_counter() - started > _LONGEST_PAUSE_S:
            gc.freeze()

    gc.collect()
    gc.freeze()
    gc.callbacks.append(watch)
