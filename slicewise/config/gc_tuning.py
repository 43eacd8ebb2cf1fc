"""Keeping the garbage collector's pauses short in a process that holds a large ledger."""

import gc
import time

_LONGEST_PAUSE_S = 0.005
_THRESHOLDS = (700, 5, 1)  # Python's own let 90,000 new objects pile up for one full collection.


def keep_pauses_short() -> None:
    """A full collection walks every object. When one gets slow, its survivors are left out of later ones.

    They are still freed by their reference counts, and the ledger has no cycles.
    """
    started = 0.0

    def watch(phase: str, info: dict[str, int]) -> None:
        nonlocal started
        if info["generation"] < 2:
            return
        if phase == "start":
            started = time.thread_time()  # Not the wall clock, which also runs while we wait for a core.
        elif time.thread_time() - started > _LONGEST_PAUSE_S:
            gc.freeze()

    gc.collect()
    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(watch)
