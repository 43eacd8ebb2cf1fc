"""`slicewise scheduler`: the extender and the webhook in one process."""

import asyncio
import logging
import os
import signal
import socket
import ssl
from argparse import Namespace
from collections.abc import Callable, Coroutine

import uvloop

from kube.api import Api
from protocol.errors import InputError
from protocol.policy import Affinity, CardRule, NodePolicy, Policy
from scheduler.extender.routes import extender_routes
from scheduler.service.gate import Gate
from scheduler.service.metrics import metrics_routes
from scheduler.service.service import SchedulerService
from scheduler.settings import Election, SchedulerSettings
from slicewise.config.families import families_for
from slicewise.serving.gc_tuning import keep_pauses_short
from slicewise.serving.listeners import Listener, Tls, probe_routes
from slicewise.serving.startup import start_up
from webhook.admission import WebhookSettings
from webhook.bundlecheck import BundleChecker
from webhook.routes import webhook_routes
from webhook.trust import TrustKeeper

log = logging.getLogger(__name__)


def run(args: Namespace) -> int:
    if bool(args.cert_file) != bool(args.key_file):
        raise InputError("--cert_file and --key_file go together; give both or neither")
    if bool(args.kube_scheduler_config) != bool(args.kube_scheduler_pipe):
        raise InputError("--kube-scheduler-config and --kube-scheduler-pipe go together; give both or neither")
    if args.webhook_secret and not args.webhook_configuration:
        raise InputError("--webhook-secret needs --webhook-configuration, whose CA bundle must match it")
    if args.webhook_configuration and not (args.webhook_secret or args.cert_file):
        raise InputError("--webhook-configuration needs a certificate; give --webhook-secret or --cert_file")
    start_up(args)
    keep_pauses_short()
    uvloop.run(_serve(args, _settings(args)))
    return 0


def _settings(args: Namespace) -> SchedulerSettings:
    namespace, pod = os.environ.get("POD_NAMESPACE"), os.environ.get("POD_NAME")
    election = Election(
        namespace=args.leader_elect_resource_namespace,
        name=args.leader_elect_resource_name or args.scheduler_name,
        identity=args.leader_elect_identity or socket.gethostname(),
        own_pod=(namespace, pod) if namespace and pod else None,
    )
    return SchedulerSettings(
        families=families_for(args),
        scheduler_name=args.scheduler_name,
        policy=Policy(
            NodePolicy(args.node_scheduler_policy),
            tuple(map(CardRule, args.gpu_scheduler_policy)),
            affinity=Affinity(args.device_affinity),
        ),
        node_labels=args.node_label_selector,
        lock_timeout_s=args.node_lock_timeout,
        queue_timeout_s=args.node_lock_retry_timeout,
        handshake_timeout_s=args.handshake_timeout,
        release_init_early=args.release_init_early,
        subtract_foreign_memory=args.subtract_foreign_memory,
        rival_namespaces=frozenset(
            {*args.hami_namespaces, namespace or "kube-system"} if "*" not in args.hami_namespaces else ()
        ),
        preemption=args.preemption,
        resize_namespaces=frozenset(args.resize_namespaces),
        election=election if args.leader_elect else None,
    )


class _Security:
    """The listeners' certificates, and the jobs that keep them right."""

    def __init__(self, args: Namespace, api: Api) -> None:
        self.jobs: list[Callable[[], Coroutine[None, None, None]]] = []
        self.extender: ssl.SSLContext | None = None
        self.webhook: ssl.SSLContext | None = None
        self._guard: TrustKeeper | BundleChecker | None = None
        if args.cert_file:
            files = Tls()
            files.serve_files(args.cert_file, args.key_file)
            self.jobs.append(lambda: files.follow_files(args.cert_file, args.key_file))
            self.extender = self.webhook = files.context
        if args.webhook_secret:
            own = Tls()
            self.webhook = own.context
            self._guard = TrustKeeper(
                api, secret=args.webhook_secret, configuration=args.webhook_configuration, serve=own.serve
            )
        elif args.webhook_configuration and self.webhook:
            self._guard = BundleChecker(api, configuration=args.webhook_configuration, served=self.webhook)
        if self._guard:
            self.jobs.append(self._guard.run)

    @property
    def problem(self) -> str:
        return self._guard.problem if self._guard else ""

    @property
    def certificate_problem(self) -> str:
        return self._guard.certificate_problem if self._guard else ""


def _listeners(args: Namespace, service: SchedulerService, security: _Security) -> list[Listener]:
    admission = WebhookSettings(
        families=service.settings.families,
        scheduler_name=args.scheduler_name,
        take_over_default_scheduler=args.force_overwrite_default_scheduler,
        allow_privileged=args.allow_privileged,
        quota_refusal=service.quota_refusal,
        privileged_namespaces=frozenset(args.allow_privileged_namespaces),
        is_for_another_plugin=service.other_plugins.should_serve,
    )
    probes = probe_routes(
        lambda: service.why_not_ready() or security.problem,
        why_unhealthy=service.why_give_up_the_lease,
        why_not_admitting=lambda: service.why_incomplete() or security.certificate_problem,
    )
    extender, webhook = extender_routes(service), webhook_routes(admission)
    metrics = metrics_routes(service, legacy=args.legacy_metrics)
    listeners = [Listener("--metrics-bind-address", args.metrics_bind_address, [metrics, probes], None)]
    if args.webhook_bind:
        listeners.append(Listener("--http_bind", args.http_bind, [extender, probes], security.extender))
        listeners.append(Listener("--webhook-bind", args.webhook_bind, [webhook, probes], security.webhook))
    else:
        listeners.append(Listener("--http_bind", args.http_bind, [extender, webhook, probes], security.webhook))
    if args.trial_bind:
        trials = extender_routes(service, only_trials=True)
        listeners.append(Listener("--trial-bind", args.trial_bind, [trials], security.extender))
    log.info("serving the extender on %s and the webhook on %s", args.http_bind, args.webhook_bind or args.http_bind)
    return listeners


async def _serve(args: Namespace, settings: SchedulerSettings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with Api.connect(args.kubeconfig, timeout_s=args.kube_timeout, context=args.context) as api:
        service, security = SchedulerService(settings, api), _Security(args, api)
        listeners = _listeners(args, service, security)
        jobs = [service.run, *security.jobs]
        if args.kube_scheduler_pipe:
            jobs.append(Gate(args.kube_scheduler_config, args.kube_scheduler_pipe, service.why_not_starting).run)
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
