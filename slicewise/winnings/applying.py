"""Handing a plan to the scheduler, following it, and stopping it."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

from kube.api import ApiError
from kube.moves import MovesStore
from placement.moves.emptying import Emptied
from protocol.codecs.moves import MOST_MOVES, STOP, MovePlan, PlannedMove, Progress, encode_moves
from protocol.codecs.nomination import Victim
from protocol.errors import InputError

_POLL_S = 0.5
_TAKEN_UP_WITHIN_S = 60.0


def stored_plan(plan: Sequence[Emptied]) -> MovePlan:
    """Pods without devices never come to us for a place, so they are left to the autoscaler. Raises InputError."""
    moves = []
    for emptied in plan:
        for pod, to, devices in emptied.moves:
            who = Victim(pod.metadata.namespace, pod.metadata.name, pod.metadata.uid)
            moves += [PlannedMove(who, emptied.node, to, devices)] if devices else []
    if len(moves) > MOST_MOVES:
        raise InputError(f"the plan has {len(moves)} moves, and the limit is {MOST_MOVES}; give --max-moves")
    return MovePlan(1, str(uuid.uuid4()), tuple(moves))


async def hand_over(store: MovesStore, plan: MovePlan) -> None:
    """Raises ApiError and InputError."""
    stored = await store.read()
    is_withdrawn = stored.is_to_stop and not stored.progress.at_s
    if stored.plan and stored.is_running and not is_withdrawn:
        done = f"{stored.progress.moved} of {len(stored.plan.moves)} moves"
        raise InputError(f"another plan is under way, after {done}; wait, or run `slicewise defrag --stop`")
    await store.write(encode_moves(plan=plan))


async def follow(store: MovesStore, plan: MovePlan, show: Callable[[Progress], None]) -> Progress:
    """Until it has ended. It outlasts an API server that is away. Raises ApiError and InputError."""
    loop = asyncio.get_running_loop()
    patient_until_s = loop.time() + _TAKEN_UP_WITHIN_S
    while True:
        await asyncio.sleep(_POLL_S)
        try:
            stored = await store.read()
        except ApiError as error:
            if error.is_final:
                raise
            continue
        if stored.plan is None or stored.plan.id != plan.id:
            raise InputError(f"{store.title} no longer has this plan; see `slicewise top` for where the pods are")
        show(stored.progress)
        if not stored.is_running:
            return stored.progress
        if not stored.progress.at_s and loop.time() > patient_until_s:
            with suppress(ApiError):
                await stop(store)
            raise InputError(f"no scheduler has taken up the plan in {store.title}; run `slicewise doctor`")


async def stop(store: MovesStore) -> bool:
    """Whether a plan was under way. Raises ApiError and InputError."""
    stored = await store.read()
    if stored.plan and stored.is_running:
        await store.write({STOP: stored.plan.id}, if_unchanged=False)
    return stored.is_running
