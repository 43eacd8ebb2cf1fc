"""`slicewise doctor`: what is wrong with the installation, and the cure for each."""

from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from functools import partial

from kube.api import Api, ApiError, default_namespace
from slicewise.cluster import empty_cluster, with_api
from slicewise.diagnosis import installation, nodes, rivals
from slicewise.diagnosis.nodes import Finding
from slicewise.terminal import printable

_MOST_SHOWN = 10
_PROBLEMS, _INCOMPLETE = 1, 3


def run(args: Namespace) -> int:
    return with_api(args, partial(_examine, args))


async def _examine(args: Namespace, api: Api) -> int:
    cluster = empty_cluster(args)
    await cluster.load(api)
    name, resource = args.scheduler_name, args.resource_name
    namespace = args.namespace or default_namespace(args.kubeconfig)
    checks: dict[str, Iterator[Finding] | AsyncIterator[Finding]] = {
        "webhook": installation.check_webhook(api, namespace=namespace, resource=resource, scheduler_name=name),
        "certificate": installation.check_certificate(api),
        "extender": installation.check_extender(api, resource=resource, share=args.resource_mem, scheduler_name=name),
        "leader": installation.check_leader(api, scheduler_name=name),
        "plugins": nodes.check_plugins(cluster),
        "handshakes": nodes.check_handshakes(cluster),
        "locks": nodes.check_locks(cluster),
        "competitors": rivals.check_competitors(cluster),
        "bookings": nodes.check_bookings(cluster),
        "switch": rivals.check_switch(api, cluster, scheduler_name=name),
    }
    outcomes = set()
    for title, check in checks.items():
        try:
            findings = [each async for each in check] if isinstance(check, AsyncIterator) else list(check)
        except ApiError as error:
            print(f"skipped  {title}: {printable(error)}")
            outcomes.add(_INCOMPLETE)
            continue
        for problem, cure in findings[:_MOST_SHOWN]:
            print(f"PROBLEM  {title}: {printable(problem)}\n         cure: {printable(cure)}")
            outcomes.add(_PROBLEMS)
        if len(findings) > _MOST_SHOWN:
            print(f"PROBLEM  {title}: and {len(findings) - _MOST_SHOWN} more")
        elif not findings:
            print(f"ok       {title}")
    return min(outcomes, default=0)
