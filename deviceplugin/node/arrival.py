"""What the agent does on a node that has no register yet, before it tells the kubelet of any device."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from deviceplugin.node.adoption import Adoption
from deviceplugin.node.timings import Timings
from deviceplugin.node.view import NodeView
from kube.api import Api, ApiError
from protocol import keys
from protocol.codecs.handshake import Handshake, encode_handshake
from protocol.family import Names

log = logging.getLogger(__name__)


async def arrive(
    api: Api, view: NodeView, names: Names, adoption: Adoption, timings: Timings, *, is_stopping: Callable[[], bool]
) -> None:
    """A node that advertises cards and has no mark of ours would be taken for another plugin's, and sent its pods.

    A node that cannot be read does not hold us up: the agent may only be restarting, and the kubelet needs it.
    """
    await _until(lambda: view.has_read_its_node or is_stopping(), timings.first_node_s, timings)
    while not is_stopping() and view.node and names.register not in view.node.metadata.annotations:
        try:
            if names.handshake not in view.node.metadata.annotations:
                not_serving = encode_handshake(Handshake.DELETED, datetime.now(UTC))
                await api.annotate_node(view.name, {names.handshake: not_serving})
            await _wait_for_watch(view, await adoption.adopt_all(), timings)
            return
        except ApiError as error:
            log.warning("cannot register on node %s, and will keep trying: %s", view.name, error)
            await _until(is_stopping, timings.publish_retry_s, timings)


async def _wait_for_watch(view: NodeView, adopted: set[str], timings: Timings) -> None:
    """Else the driver's first round would take their cards for idle, and might change their mode."""

    def shows_them() -> bool:
        pods = view.live_pods
        return all(uid in pods and keys.ADOPTED in pods[uid].metadata.annotations for uid in adopted)

    await _until(shows_them, timings.watch_lag_s, timings)


async def _until(is_done: Callable[[], bool], at_most_s: float, timings: Timings) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(at_most_s):
            while not is_done():  # noqa: ASYNC110 (no one event tells of all these)
                await asyncio.sleep(timings.find_again_s)
