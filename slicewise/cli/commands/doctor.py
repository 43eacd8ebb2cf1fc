"""`slicewise doctor`: what is wrong with the installation, and the cure for each."""

from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import NamedTuple

from kube.api import Api, ApiError
from slicewise.cluster.view import Cluster, empty_cluster
from slicewise.config.connection import Connection, run_with_api
from slicewise.config.records import settings_from
from slicewise.diagnosis import _hami_settings, _release, _runtime, installation, nodes, rivals
from slicewise.diagnosis._device_classes import check_device_classes
from slicewise.diagnosis._faults import check_faults
from slicewise.diagnosis._hami_leftovers import check_leftovers
from slicewise.diagnosis._try_node import try_node
from slicewise.diagnosis._version import check_version
from slicewise.diagnosis._workloads import check_workloads
from slicewise.diagnosis.nodes import Finding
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
        "release": [_release.check_release(api)],
        "workloads": [check_workloads(api)],
        "webhook": [installation.check_webhook(api, namespace=namespace, resource=resource, scheduler_name=name)],
        "certificate": [installation.check_certificate(api), _release.check_secret(api)],
        "extender": [
            installation.check_extender(api, resource=resource, share=flags.resource_mem, scheduler_name=name)
        ],
        "version": [check_version(api)],
        "leader": [installation.check_leader(api, scheduler_name=name)],
        "device-classes": [check_device_classes(api, cluster.settings.families, scheduler_name=name)],
        "runtime-classes": [_runtime.check_runtime_classes(api)],
    }


def _node_checks(flags: _Flags, api: Api, cluster: Cluster) -> dict[str, list[_Part]]:
    """These need the nodes and the pods."""
    name = flags.scheduler_name
    return {
        "operator": [_runtime.check_operator(api, cluster)],
        "plugins": [check_faults(cluster), nodes.check_plugins(cluster)],
        "handshakes": [nodes.check_handshakes(cluster)],
        "locks": [nodes.check_locks(cluster)],
        "competitors": [rivals.check_competitors(cluster)],
        "bookings": [nodes.check_bookings(cluster)],
        "switch": [
            rivals.check_switch(api, cluster, scheduler_name=name),
            _hami_settings.check_node_config(api, cluster),
            _hami_settings.check_device_config(api),
            _hami_settings.check_privileged(api, cluster),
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
