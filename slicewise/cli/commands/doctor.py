"""`slicewise doctor`: what is wrong with the installation, and the cure for each."""

from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import NamedTuple

from kube.api import Api, ApiError
from slicewise.cluster.view import Cluster, empty_cluster
from slicewise.config.connection import Connection, run_with_api
from slicewise.config.records import settings_from
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.hami.leftovers import check_leftovers
from slicewise.diagnosis.hami.settings import check_device_config, check_node_config, check_privileged
from slicewise.diagnosis.hami.switch import check_switch
from slicewise.diagnosis.nodes.competitors import check_competitors
from slicewise.diagnosis.nodes.faults import check_faults
from slicewise.diagnosis.nodes.health import check_bookings, check_cordons, check_handshakes, check_locks, check_plugins
from slicewise.diagnosis.release.device_classes import check_device_classes
from slicewise.diagnosis.release.kube_scheduler import check_extender, check_leader
from slicewise.diagnosis.release.remains import check_release, check_secret
from slicewise.diagnosis.release.runtime import check_operator, check_runtime_classes
from slicewise.diagnosis.release.version import check_version
from slicewise.diagnosis.release.webhook import check_certificate, check_webhook
from slicewise.diagnosis.release.workloads import check_workloads
from slicewise.diagnosis.try_node import try_node
from slicewise.terminal import printable

_MOST_SHOWN = 10
_PROBLEMS_STATUS = 1
_INCOMPLETE_STATUS = 3

_Part = Iterator[Finding] | AsyncIterator[Finding]
"""It runs as it is read."""


class _Outcome(NamedTuple):
    findings: list[Finding]
    errors: list[ApiError]


class _Flags(Connection, frozen=True):
    namespace: str | None
    scheduler_name: str
    resource_name: str
    resource_mem: str
    try_node: str | None
    image: str | None
    timeout: float


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    if flags.try_node:
        statuses = run_with_api(flags, partial(_try_node, flags, flags.try_node))
    else:
        statuses = run_with_api(flags, partial(_examine, flags, empty_cluster(args)))
    return min(statuses, default=0)


async def _try_node(flags: _Flags, node: str, api: Api) -> set[int]:
    finding = await try_node(
        api, node, resource=flags.resource_name, namespace=flags.namespace, image=flags.image, timeout_s=flags.timeout
    )
    return _show("try-node", _Outcome(findings=[finding] if finding else [], errors=[]))


async def _examine(flags: _Flags, cluster: Cluster, api: Api) -> set[int]:
    forbidden = None
    try:
        await cluster.load(api)
    except ApiError as error:
        if error.status != 403:
            raise
        forbidden = error

    statuses = set()
    for title, parts in _installation_checks(flags, api, cluster).items():
        statuses |= _show(title, await _run(parts))
    for title, parts in _node_checks(flags, api, cluster).items():
        outcome = _Outcome(findings=[], errors=[forbidden]) if forbidden else await _run(parts)
        statuses |= _show(title, outcome)
    return statuses


def _installation_checks(flags: _Flags, api: Api, cluster: Cluster) -> dict[str, list[_Part]]:
    name = flags.scheduler_name
    resource = flags.resource_name
    namespace = flags.namespace or api.default_namespace
    return {
        "release": [check_release(api)],
        "workloads": [check_workloads(api)],
        "webhook": [check_webhook(api, namespace=namespace, resource=resource, scheduler_name=name)],
        "certificate": [check_certificate(api), check_secret(api)],
        "extender": [check_extender(api, resource=resource, share=flags.resource_mem, scheduler_name=name)],
        "version": [check_version(api)],
        "leader": [check_leader(api, scheduler_name=name)],
        "device-classes": [check_device_classes(api, cluster.settings.families, scheduler_name=name)],
        "runtime-classes": [check_runtime_classes(api)],
    }


def _node_checks(flags: _Flags, api: Api, cluster: Cluster) -> dict[str, list[_Part]]:
    """These need the nodes and the pods."""
    name = flags.scheduler_name
    return {
        "operator": [check_operator(api, cluster)],
        "plugins": [check_faults(cluster), check_plugins(cluster)],
        "handshakes": [check_handshakes(cluster)],
        "locks": [check_locks(cluster)],
        "cordons": [check_cordons(cluster)],
        "competitors": [check_competitors(cluster)],
        "bookings": [check_bookings(cluster)],
        "switch": [
            check_switch(api, cluster, scheduler_name=name),
            check_node_config(api, cluster),
            check_device_config(api),
            check_privileged(api, cluster),
        ],
        "leftovers": [check_leftovers(api, cluster, scheduler_name=name)],
    }


async def _run(parts: list[_Part]) -> _Outcome:
    """A part that is refused keeps what it had found, and stops no other."""
    outcome = _Outcome(findings=[], errors=[])
    for part in parts:
        try:
            if isinstance(part, AsyncIterator):
                async for finding in part:
                    outcome.findings.append(finding)
            else:
                outcome.findings.extend(part)
        except ApiError as error:
            outcome.errors.append(error)
    return outcome


def _show(title: str, outcome: _Outcome) -> set[int]:
    """Returns the exit statuses that it calls for."""
    findings, errors = outcome
    statuses = set()
    for problem, cure in findings[:_MOST_SHOWN]:
        print(f"PROBLEM  {title}: {printable(problem)}\n         cure: {printable(cure)}")
        statuses.add(_PROBLEMS_STATUS)
    if len(findings) > _MOST_SHOWN:
        print(f"PROBLEM  {title}: and {len(findings) - _MOST_SHOWN} more")
    if errors:
        print(f"skipped  {title}: {printable(errors[0])}")
        statuses.add(_INCOMPLETE_STATUS)
    if not statuses:
        print(f"ok       {title}")
    return statuses
