"""How a tool starts: it logs in, learns the scheduler's settings, and gets an empty view of the cluster."""

from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kube.api import Api, ApiError
from protocol.codecs.published_settings import NAME, NAMESPACE
from protocol.errors import InputError
from slicewise.cli.shared_settings import complete_args, read_published
from slicewise.cluster.claims import has_our_slices
from slicewise.cluster.view import Cluster
from slicewise.config.connection import Connection, run_with_api
from slicewise.config.gc_tuning import keep_pauses_short
from slicewise.config.placement import placement_settings
from slicewise.config.records import settings_from

T = TypeVar("T")


def run_on_cluster(args: Namespace, work: Callable[[Cluster, Api], Awaitable[T]]) -> T:
    """By the time that `work` runs, `args` has the scheduler's flags too. Raises InputError."""

    async def connected(api: Api) -> T:
        return await work(await _empty_cluster(args, api), api)

    keep_pauses_short()
    return run_with_api(settings_from(args, Connection), connected)


async def _empty_cluster(args: Namespace, api: Api) -> Cluster:
    problem = ""
    try:
        published = await read_published(api)
        complete_args(args, published)
    except (ApiError, InputError) as error:
        if isinstance(error, ApiError) and error.status != 403:
            raise
        cause = "you may not read it" if isinstance(error, ApiError) else error
        problem = f"This goes by the default settings, not the scheduler's in ConfigMap {NAMESPACE}/{NAME}: {cause}."
        published = None
        complete_args(args, None)
    args.dra = args.dra or await has_our_slices(api)
    cluster = Cluster(placement_settings(args, own_namespace=published.namespace if published else "kube-system"))
    cluster.has_published_settings = published is not None
    cluster.settings_problem = problem
    cluster.privileged_namespaces = frozenset(["*"] if args.allow_privileged else args.allow_privileged_namespaces)
    return cluster
