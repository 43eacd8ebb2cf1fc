"""`slicewise scheduler`: the extender and the webhook in one process."""

import asyncio
import logging
import signal
from argparse import Namespace
from collections.abc import Callable, Coroutine

import uvloop

from kube.api import Api
from protocol.errors import InputError
from protocol.family import Families, by_name
from protocol.policy import NodePolicy, Policy
from scheduler.metrics import metrics_routes
from scheduler.routes import extender_routes
from scheduler.service import SchedulerService
from scheduler.settings import SchedulerSettings
from slicewise.logs import start_logging
from slicewise.serving import Listener, Tls, probe_routes
from vendors.nvidia.family import Nvidia, NvidiaSettings
from webhook.admission import WebhookSettings
from webhook.routes import webhook_routes
from webhook.trust import TrustKeeper

log = logging.getLogger(__name__)

_WITHOUT_EFFECT = (
    "kube_qps",
    "kube_burst",
    "leader_elect",
    "leader_elect_resource_name",
    "leader_elect_resource_namespace",
    "legacy_metrics",
    "profiling",
    "device_config_file",
)


def run(args: Namespace) -> int:
    if bool(args.cert_file) != bool(args.key_file):
        raise InputError("--cert_file and --key_file go together; give both or neither")
    if bool(args.webhook_secret) != bool(args.webhook_configuration):
        raise InputError("--webhook-secret and --webhook-configuration go together; give both or neither")
    start_logging(debug=args.debug, verbosity=args.v)
    for name in _WITHOUT_EFFECT:
        if getattr(args, name):
            log.warning("--%s has no effect", name.replace("_", "-"))
    uvloop.run(_serve(args))
    return 0


def _families(args: Namespace) -> Families:
    settings = NvidiaSettings(
        count_resource=args.resource_name,
        memory_resource=args.resource_mem,
        percentage_resource=args.resource_mem_percentage,
        cores_resource=args.resource_cores,
        priority_resource=args.resource_priority,
        default_memory_mib=args.default_mem,
        default_cores=args.default_cores,
        default_count=args.default_gpu,
        memory_factor=args.memory_factor,
        overwrite_env=args.overwrite_env,
        core_policy=args.gpu_core_policy,
        runtime_class=args.runtime_class_name,
    )
    return by_name(Nvidia(settings))


async def _serve(args: Namespace) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    families = _families(args)
    settings = SchedulerSettings(
        families=families,
        scheduler_name=args.scheduler_name,
        policy=Policy(NodePolicy(args.node_scheduler_policy), args.gpu_scheduler_policy),
        node_labels=args.node_label_selector,
        lock_timeout_s=args.node_lock_timeout,
        queue_timeout_s=args.node_lock_retry_timeout,
    )
    admission = WebhookSettings(
        families, args.scheduler_name, args.force_overwrite_default_scheduler, args.allow_privileged
    )

    async with Api.connect(args.kubeconfig, timeout_s=args.kube_timeout) as api:
        service = SchedulerService(settings, api)
        jobs: list[Callable[[], Coroutine[None, None, None]]] = [service.run]
        extender_tls = webhook_tls = keeper = None
        if args.cert_file:
            files = Tls()
            files.serve_files(args.cert_file, args.key_file)
            jobs.append(lambda: files.follow_files(args.cert_file, args.key_file))
            extender_tls = webhook_tls = files.context
        if args.webhook_secret:
            own = Tls()
            keeper = TrustKeeper(
                api, secret=args.webhook_secret, configuration=args.webhook_configuration, serve=own.serve
            )
            jobs.append(keeper.run)
            webhook_tls = own.context

        probes = probe_routes(lambda: service.why_not_ready() or (keeper.problem if keeper else ""))
        extender, webhook = extender_routes(service), webhook_routes(admission)
        listeners = [
            Listener("--metrics-bind-address", args.metrics_bind_address, [metrics_routes(service), probes], None)
        ]
        if args.webhook_bind:
            listeners.append(Listener("--http_bind", args.http_bind, [extender, probes], extender_tls))
            listeners.append(Listener("--webhook-bind", args.webhook_bind, [webhook, probes], webhook_tls))
        else:
            listeners.append(Listener("--http_bind", args.http_bind, [extender, webhook, probes], webhook_tls))
        log.info(
            "serving the extender on %s and the webhook on %s", args.http_bind, args.webhook_bind or args.http_bind
        )

        async with asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(job()) for job in jobs]
            serving = [tasks.create_task(listener.serve_until_told()) for listener in listeners]
            await stop.wait()
            for listener in listeners:
                listener.should_exit = True
            await asyncio.wait(serving)  # Binds in the queue still need the watches.
            await service.binder.drain(at_most_s=5)
            for task in background:
                task.cancel()
