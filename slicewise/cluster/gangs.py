"""The cluster's gangs, as the scheduler's own rules see them."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from kube.api import Api, ApiError
from kube.gangs import read_minimum, succeeded_members
from placement.gangs.standing import Lookups, Standing, sources_of, standing_of
from placement.state.gangs import Gang, GangKey, Unbound
from protocol.objects import Pod
from slicewise.cluster.holdings import Json
from slicewise.cluster.view import Cluster

_MOST_READ = 200


async def read_gangs(api: Api, cluster: Cluster) -> None:
    """What the pods of each waiting gang do not tell. One whose sources we may not read is left out."""
    gangs = [gang for gang in cluster.ledger.gangs.all.values() if gang.unbound][:_MOST_READ]
    succeeded: dict[str, Mapping[str, list[Pod]]] = {}
    for namespace in {gang.key.namespace for gang in gangs}:
        with suppress(ApiError):
            succeeded[namespace] = await succeeded_members(api, namespace)
    found: dict[GangKey, Lookups] = {}

    async def read(gang: Gang) -> None:
        namespace, name = gang.key
        with suppress(ApiError):
            sources = sources_of(_ours(cluster, gang))
            minimums = {each: await read_minimum(api, namespace, each, must_be_allowed=True) for each in sources}
            found[gang.key] = Lookups(minimums, succeeded.get(namespace, {}).get(name, ()))

    await asyncio.gather(*map(read, gangs))
    cluster.gang_lookups = found


def standing_in(cluster: Cluster, gang: Gang) -> Standing | None:
    """None if its sources have not been read."""
    members = _ours(cluster, gang)
    if not members or not cluster.settings.gangs:
        return Standing()
    lookups = cluster.gang_lookups.get(gang.key, Lookups({}))
    if not sources_of(members) <= lookups.minimums.keys():
        return None
    standing = standing_of(gang, members, lookups, levels=cluster.settings.gang_levels)
    gang.take_in(standing.minimum, is_whole=standing.is_whole)
    return standing


def describe_gangs(cluster: Cluster) -> list[Json]:
    described = []
    for key, gang in sorted(cluster.ledger.gangs.all.items()) if cluster.settings.gangs else ():
        standing = standing_in(cluster, gang)
        if gang.bound or _ours(cluster, gang):
            described.append(
                {
                    "name": str(key),
                    "state": gang.state.value,
                    "size": gang.size or None,
                    "bound": len(gang.bound),
                    "waiting": len(gang.unbound),
                    "nodes": sorted({member.node for member in gang.bound.values()}),
                    "problem": standing.why_not_yet if standing else "",
                }
            )
    return described


def _ours(cluster: Cluster, gang: Gang) -> list[Unbound]:
    return [each for each in gang.unbound.values() if each.pod.spec.scheduler_name == cluster.settings.scheduler_name]
