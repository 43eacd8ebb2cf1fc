"""`slicewise scheduler`: the extender and the webhook in one process."""

import asyncio
import logging
import os
import signal
import socket
import ssl
from argparse import Namespace
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path

import uvloop

from kube.api import Api
from protocol.errors import InputError
from scheduler.extender.routes import extender_routes
from scheduler.service.gate import Gate
from scheduler.service.metrics import metrics_routes
from scheduler.service.relay import Door, Relay
from scheduler.service.service import SchedulerService
from scheduler.settings import Election, SchedulerSettings, Timings
from slicewise.cli.shared_settings import Publisher
from slicewise.config.connection import Connection, connect
from slicewise.config.gc_tuning import keep_pauses_short
from slicewise.config.placement import placement_settings
from slicewise.config.records import settings_from
from slicewise.serving.listeners import Listener, Tls, probe_routes
from slicewise.serving.startup import start_up
from vendors.common.flags import Address
from webhook.admission import WebhookSettings
from webhook.bundlecheck import BundleChecker
from webhook.claim_pods import Claims
from webhook.routes import webhook_routes
from webhook.trust import TrustKeeper

log = logging.getLogger(__name__)

_WEBHOOK_LINGER_S = 2
_DRAIN_S = 5


class _Flags(Connection, frozen=True):
    http_bind: Address
    webhook_bind: Address | None
    trial_bind: Address | None
    metrics_bind_address: Address
    legacy_metrics: bool
    pod_metrics: bool
    cert_file: Path | None
    key_file: Path | None
    webhook_secret: str | None
    webhook_configuration: str | None

    force_overwrite_default_scheduler: bool
    take_over_schedulers: frozenset[str]
    allow_privileged: bool
    allow_privileged_namespaces: frozenset[str]

    scheduler_name: str

    leader_elect: bool
    leader_elect_resource_name: str | None
    leader_elect_resource_namespace: str
    leader_elect_identity: str | None
    kube_scheduler_config: Path | None
    kube_scheduler_pipe: Path | None


def run(args: Namespace, *, timings: Timings | None = None) -> int:
    start_up(args)
    flags = settings_from(args, _Flags)
    _check(flags)
    keep_pauses_short()
    own_namespace = os.environ.get("POD_NAMESPACE") or "kube-system"
    election = _election(flags) if flags.leader_elect else None
    settings = replace(
        placement_settings(args, own_namespace=own_namespace), election=election, timings=timings or Timings()
    )
    uvloop.run(_serve(flags, settings, partial(Publisher, args=args, own_namespace=own_namespace)))
    return 0


def _check(flags: _Flags) -> None:
    if bool(flags.cert_file) != bool(flags.key_file):
        raise InputError("--cert_file and --key_file go together; give both or neither")
    if bool(flags.kube_scheduler_config) != bool(flags.kube_scheduler_pipe):
        raise InputError("--kube-scheduler-config and --kube-scheduler-pipe go together; give both or neither")
    if flags.webhook_secret and not flags.webhook_configuration:
        raise InputError("--webhook-secret needs --webhook-configuration, whose CA bundle must match it")
    if flags.webhook_configuration and not (flags.webhook_secret or flags.cert_file):
        raise InputError("--webhook-configuration needs a certificate; give --webhook-secret or --cert_file")


def _election(flags: _Flags) -> Election:
    own_namespace = os.environ.get("POD_NAMESPACE")
    own_name = os.environ.get("POD_NAME")
    return Election(
        namespace=flags.leader_elect_resource_namespace,
        name=flags.leader_elect_resource_name or flags.scheduler_name,
        identity=flags.leader_elect_identity or socket.gethostname(),
        own_pod=(own_namespace, own_name) if own_namespace and own_name else None,
    )


async def _serve(flags: _Flags, settings: SchedulerSettings, make_publisher: Callable[[Api], Publisher]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with connect(flags) as api:
        service = SchedulerService(settings, api)
        security = _Security(flags, api, settings.timings)
        own_door = partial(_door, flags, security)
        relay = Relay(api, settings.election, own_door=own_door, why_not_placing=service.why_not_placing)
        listeners = _listeners(flags, service, security, relay)
        publisher = make_publisher(api)
        jobs = [service.run, publisher.run, *security.jobs]
        if service.admissions:
            jobs.append(relay.run)
        if flags.kube_scheduler_config and flags.kube_scheduler_pipe:
            jobs.append(Gate(flags.kube_scheduler_config, flags.kube_scheduler_pipe, service.why_not_starting).run)
        async with asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(job()) for job in jobs]
            serving = [tasks.create_task(listener.serve_until_told()) for listener in listeners]
            await stop.wait()
            for listener in listeners:
                listener.should_exit = True
            await asyncio.wait(serving)  # Binds in the queue still need the watches.
            await service.binder.drain(at_most_s=_DRAIN_S)
            for task in background:
                task.cancel()
        await publisher.withdraw()


class _Security:
    """The listeners' certificates, and the jobs that keep them right."""

    def __init__(self, flags: _Flags, api: Api, timings: Timings) -> None:
        self.jobs: list[Callable[[], Coroutine[None, None, None]]] = []
        self.extender: ssl.SSLContext | None = None
        self.webhook: ssl.SSLContext | None = None
        self._served = Tls()
        self._guard: TrustKeeper | BundleChecker | None = None
        if flags.cert_file and flags.key_file:
            files = Tls(file_check_s=timings.certificate_check_s)
            files.serve_files(flags.cert_file, flags.key_file)
            self.jobs.append(partial(files.follow_files, flags.cert_file, flags.key_file))
            self.extender = self.webhook = files.context
            self._served = files

        configuration = flags.webhook_configuration
        if configuration and flags.webhook_secret:
            own = self._served = Tls()
            self.webhook = own.context
            self._guard = TrustKeeper(api, secret=flags.webhook_secret, configuration=configuration, serve=own.serve)
        elif configuration and self.webhook:
            self._guard = BundleChecker(
                api, configuration=configuration, served=self.webhook, interval_s=timings.bundle_check_s
            )
        if self._guard:
            self.jobs.append(self._guard.run)

    @property
    def fingerprint(self) -> str:
        return self._served.fingerprint

    @property
    def problem(self) -> str:
        return self._guard.problem if self._guard else ""

    @property
    def certificate_problem(self) -> str:
        return self._guard.certificate_problem if self._guard else ""


def _door(flags: _Flags, security: _Security) -> Door:
    """The kubelet gives a pod its address in POD_IP, as the chart asks."""
    address = flags.webhook_bind or flags.http_bind
    host = address.host
    if host in ("", "0.0.0.0", "::"):
        host = os.environ.get("POD_IP") or socket.gethostname()
    return Door(str(Address(host, address.port)), security.fingerprint)


def _listeners(flags: _Flags, service: SchedulerService, security: _Security, relay: Relay) -> list[Listener]:
    probes = probe_routes(
        lambda: service.why_not_ready() or security.problem,
        why_unhealthy=service.why_give_up_the_lease,
        why_not_admitting=lambda: service.why_incomplete() or security.certificate_problem,
    )
    extender = extender_routes(service)
    webhook = webhook_routes(_admission(flags, service))
    webhook.routes.extend(relay.routes(service.admissions).routes)
    metrics = metrics_routes(service, legacy=flags.legacy_metrics, per_pod=flags.pod_metrics)

    listeners = [Listener("--metrics-bind-address", flags.metrics_bind_address, [metrics, probes], None)]
    # The API server keeps its connections to a replica that has left the Service, and never repeats a call that is cut.
    admitting = partial(Listener, tls=security.webhook, linger_s=_WEBHOOK_LINGER_S)
    if flags.webhook_bind:
        listeners.append(Listener("--http_bind", flags.http_bind, [extender, probes], security.extender))
        listeners.append(admitting("--webhook-bind", flags.webhook_bind, [webhook, probes]))
    else:
        listeners.append(admitting("--http_bind", flags.http_bind, [extender, webhook, probes]))
    if flags.trial_bind:
        trials = extender_routes(service, only_trials=True)
        listeners.append(Listener("--trial-bind", flags.trial_bind, [trials], security.extender))
    log.info("serving the extender on %s and the webhook on %s", flags.http_bind, flags.webhook_bind or flags.http_bind)
    return listeners


def _admission(flags: _Flags, service: SchedulerService) -> WebhookSettings:
    return WebhookSettings(
        families=service.settings.families,
        scheduler_name=flags.scheduler_name,
        take_over_default_scheduler=flags.force_overwrite_default_scheduler,
        allow_privileged=flags.allow_privileged,
        quota_refusal=service.quota_refusal,
        privileged_namespaces=flags.allow_privileged_namespaces,
        is_for_another_plugin=service.other_plugins.should_serve,
        take_over_schedulers=flags.take_over_schedulers,
        gangs=service.settings.gangs,
        queue_verdict=service.queue_verdict,
        claims=_claims(service.settings),
    )


def _claims(settings: SchedulerSettings) -> Claims | None:
    if settings.claims is None:
        return None
    state = settings.claims.state
    return Claims(
        state.shelf,
        state.family,
        demands_of=lambda pod: [fitter.demand for fitter in settings.every_fitter_for(pod)],
        has_consumable_capacity=lambda: state.catalog.has_consumable_capacity,
    )
