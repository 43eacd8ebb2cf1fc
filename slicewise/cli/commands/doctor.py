"""`slicewise doctor`: what is wrong with the installation, and the cure for each."""

import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from contextlib import redirect_stdout
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from kube.api import Api, ApiError
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cluster.view import Cluster
from slicewise.config.records import settings_from
from slicewise.diagnosis.dra import check_dra
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.hami.leftovers import check_leftovers
from slicewise.diagnosis.hami.settings import (
    check_device_config,
    check_node_config,
    check_privileged,
    check_vendor_sections,
)
from slicewise.diagnosis.hami.switch import check_switch
from slicewise.diagnosis.hami.vendors import vendors_that_are_off
from slicewise.diagnosis.kueue import check_kueue
from slicewise.diagnosis.nodes.competitors import check_competitors
from slicewise.diagnosis.nodes.faults import check_faults
from slicewise.diagnosis.nodes.foreign import check_foreign_nodes
from slicewise.diagnosis.nodes.health import check_bookings, check_cordons, check_handshakes, check_locks, check_plugins
from slicewise.diagnosis.queues import check_queues
from slicewise.diagnosis.release.device_classes import check_device_classes
from slicewise.diagnosis.release.kube_scheduler import check_extender, check_leader
from slicewise.diagnosis.release.priorities import check_priorities
from slicewise.diagnosis.release.remains import check_release, check_secret
from slicewise.diagnosis.release.runtime import check_operator, check_runtime_classes
from slicewise.diagnosis.release.version import check_version
from slicewise.diagnosis.release.webhook import check_certificate, check_webhook
from slicewise.diagnosis.release.workloads import check_workloads
from slicewise.diagnosis.try_node import try_node
from slicewise.terminal import print_json, printable

_MOST_SHOWN = 10
_PROBLEMS_STATUS = 1
_INCOMPLETE_STATUS = 3

_Part = Iterator[Finding] | AsyncIterator[Finding]
"""It runs as it is read."""


class _Outcome(NamedTuple):
    findings: list[Finding]
    errors: list[ApiError]
    is_advice: bool = False
    """What it finds may well be meant, and fails nothing."""

    @property
    def verdict(self) -> str:
        if self.findings:
            return "note" if self.is_advice else "problem"
        return "skipped" if self.errors else "ok"


class _Flags(Struct, frozen=True):
    json: bool
    namespace: str | None
    scheduler_name: str
    resource_name: str
    resource_mem: str
    try_node: str | None
    image: str | None
    timeout: float


def run(args: Namespace) -> int:
    return run_on_cluster(args, partial(_run_checks, args))


async def _run_checks(args: Namespace, cluster: Cluster, api: Api) -> int:
    flags = settings_from(args, _Flags)
    outcomes = {}
    async for title, outcome in (
        _try_node(flags, flags.try_node, api) if flags.try_node else _examine(flags, cluster, api)
    ):
        outcomes[title] = outcome
        if not flags.json:
            _show(title, outcome)
    verdicts = {outcome.verdict for outcome in outcomes.values()}
    status = _PROBLEMS_STATUS if "problem" in verdicts else _INCOMPLETE_STATUS if "skipped" in verdicts else 0
    if flags.json:
        print_json({"ok": status == 0, "checks": [_as_json(title, outcome) for title, outcome in outcomes.items()]})
    return status


async def _try_node(flags: _Flags, node: str, api: Api) -> AsyncIterator[tuple[str, _Outcome]]:
    with redirect_stdout(sys.stderr if flags.json else sys.stdout):  # It tells of its progress.
        finding = await try_node(
            api,
            node,
            resource=flags.resource_name,
            namespace=flags.namespace,
            image=flags.image,
            timeout_s=flags.timeout,
        )
    yield "try-node", _Outcome(findings=[finding] if finding else [], errors=[])


async def _examine(flags: _Flags, cluster: Cluster, api: Api) -> AsyncIterator[tuple[str, _Outcome]]:
    forbidden = None
    try:
        await cluster.load(api)
    except ApiError as error:
        if error.status != 403:
            raise
        forbidden = error

    for title, parts in _installation_checks(flags, api, cluster).items():
        yield title, await _run(parts)
    advice = await _run([check_priorities(api, cluster)])
    yield "priorities", advice._replace(is_advice=True)
    off = list(vendors_that_are_off(cluster))
    is_meant = not any(vendor.is_missed for vendor in off)
    yield "vendors", _Outcome([vendor.finding for vendor in off], [forbidden] if forbidden else [], is_advice=is_meant)
    for title, parts in _node_checks(flags, api, cluster).items():
        yield title, _Outcome(findings=[], errors=[forbidden]) if forbidden else await _run(parts)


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
    name, namespace = flags.scheduler_name, flags.namespace or api.default_namespace
    return {
        "operator": [check_operator(api, cluster)],
        "plugins": [check_faults(cluster), check_plugins(cluster)],
        "handshakes": [check_handshakes(cluster)],
        "locks": [check_locks(cluster)],
        "cordons": [check_cordons(cluster)],
        "competitors": [check_competitors(cluster)],
        "foreign-nodes": [check_foreign_nodes(cluster)],
        "bookings": [check_bookings(cluster)],
        **({"dra": [check_dra(api, cluster, namespace=namespace)]} if cluster.settings.claims else {}),
        "queues": [check_queues(cluster)],
        "kueue": [check_kueue(api, cluster)],
        "switch": [
            check_switch(api, cluster, scheduler_name=name),
            check_node_config(api, cluster),
            check_device_config(api),
            check_vendor_sections(api, cluster),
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


def _show(title: str, outcome: _Outcome) -> None:
    label = "note   " if outcome.is_advice else "PROBLEM"
    for problem, cure in outcome.findings[:_MOST_SHOWN]:
        print(f"{label}  {title}: {printable(problem)}\n         cure: {printable(cure)}")
    if len(outcome.findings) > _MOST_SHOWN:
        print(f"{label}  {title}: and {len(outcome.findings) - _MOST_SHOWN} more")
    if outcome.errors:
        print(f"skipped  {title}: {printable(outcome.errors[0])}")
    if outcome.verdict == "ok":
        print(f"ok       {title}")


def _as_json(title: str, outcome: _Outcome) -> dict[str, object]:
    return {
        "name": title,
        "verdict": outcome.verdict,
        "findings": [finding._asdict() for finding in outcome.findings],
        "errors": list(map(str, outcome.errors)),
    }
