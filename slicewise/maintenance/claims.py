"""What is left of DRA once we are uninstalled: claims that the kubelet wants unprepared, and idle allocations."""

import asyncio
from collections.abc import AsyncIterator, Collection
from pathlib import Path

import msgspec

from deviceplugin.dra import api as dra_api
from deviceplugin.dra.endpoint import DraEndpoint
from deviceplugin.dra.service import ClaimService
from deviceplugin.node.checkpoint import Checkpoint
from kube.api import Api, ApiError, claim_path
from kube.watch import Mirror, Watcher
from protocol.dra import names
from protocol.dra.objects import ResourceClaim
from protocol.dra.shelf import claim_keys
from protocol.objects import Pod

_LOOK_S = 1.0


def live_claims(state_dir: Path, pods: Collection[Pod]) -> set[str]:
    """The UIDs of the prepared claims that those pods use."""
    used = {key for pod in pods for key in claim_keys(pod)}
    claims = Checkpoint(state_dir).claims() if used else {}
    return {uid for uid, claim in claims.items() if (claim.namespace, claim.name) in used}


async def see_claims_out(state_dir: Path, registry: Path, node_name: str) -> None:
    """A pod cannot go until its claims are unprepared. This answers for them, until none is left. Raises InputError."""
    checkpoint = Checkpoint(state_dir)
    if not checkpoint.claims():
        return
    handlers = ClaimService(checkpoint, node_name).handlers()
    endpoint = DraEndpoint(handlers, [dra_api.PLUGIN_SERVICE], registry=registry, state_dir=state_dir)
    print(f"staying for the kubelet until the pods of {len(checkpoint.claims())} DRA claims have ended", flush=True)
    try:
        while checkpoint.claims():
            await endpoint.maintain()
            await asyncio.sleep(_LOOK_S)
    finally:
        await endpoint.stop(finish_calls_s=_LOOK_S)


async def clear_unused_allocations(api: Api, *, on_nodes: Collection[str], dry_run: bool) -> AsyncIterator[str]:
    """Yields the name of each claim. Nobody else clears one that no pod has. Raises ApiError."""
    claims = Mirror[ResourceClaim]()
    try:
        await Watcher(api, names.CLAIMS, ResourceClaim, claims).list_once()
    except ApiError as error:
        if error.status not in (403, 404):
            raise
    for claim in claims.items.values():
        results = claim.status.allocation.our_results() if claim.status.allocation else []
        if results and results[0].pool in on_nodes and not claim.status.reserved_for:
            cleared = {"allocation": None, "devices": None}
            if not dry_run:
                change = {"metadata": {"resourceVersion": claim.metadata.resource_version}, "status": cleared}
                await api.patch(f"{claim_path(claim.key)}/status", change, msgspec.Raw)
            yield claim.full_name
