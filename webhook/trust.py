"""Keeps the webhook's certificate in a Secret, and its CA in the webhook configuration."""

import asyncio
import base64
import logging
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
from msgspec import field

from kube._backoff import Backoff
from kube.api import Api, ApiError, namespaced_path
from kube.waiting import wait_for_change
from kube.watch import Mirror, Watcher
from protocol.errors import InputError, quoted
from protocol.objects import Object
from webhook.certificates import KeyPair, renewed
from webhook.configuration import CONFIGURATIONS, Configuration

log = logging.getLogger(__name__)

_SECRET_KEYS = ("ca.crt", "ca.key", "tls.crt", "tls.key")
_CHECK_INTERVAL_S = 3600.0
_RETRY_S = 1.0
_LONGEST_RETRY_S = 10.0  # A new replica waits for this, and no watch shows a right being granted.


class _Secret(Object):
    data: dict[str, bytes] = field(default_factory=dict)


class TrustKeeper:
    """Both objects must exist: the chart renders them without what we write, so we need no right to create.

    The certificate is made for whatever hosts the configuration calls. Replicas share the Secret, and its version
    settles who was first.
    """

    def __init__(self, api: Api, *, secret: str, configuration: str, serve: Callable[[KeyPair], None]) -> None:
        namespace, _, secret_name = secret.partition("/")
        secrets = namespaced_path(namespace, "secrets")
        self.problem = "the webhook's certificate is not ready yet"
        self._api = api
        self._serve = serve
        self._secret_path = f"{secrets}/{secret_name}"
        self._configuration_path = f"{CONFIGURATIONS}/{configuration}"
        self._current: dict[str, bytes] = {}
        self._logged = ""
        self._changed = asyncio.Event()
        self._watchers = [
            Watcher(api, path, Object, Mirror[Object](self._changed.set), fields=f"metadata.name={name}")
            for path, name in ((secrets, secret_name), (CONFIGURATIONS, configuration))
        ]

    @property
    def certificate_problem(self) -> str:
        """Why the webhook cannot be served at all. A certificate that can no longer be renewed still works."""
        return "" if self._current else self.problem

    async def run(self) -> None:
        backoff = Backoff(first_s=_RETRY_S, longest_s=_LONGEST_RETRY_S, lasting_s=_LONGEST_RETRY_S)
        async with asyncio.TaskGroup() as tasks:
            for watcher in self._watchers:
                tasks.create_task(watcher.run())
            while True:
                try:
                    await self._reconcile()
                except (ApiError, InputError) as error:
                    self._report(error)
                    await asyncio.sleep(_RETRY_S)
                    await wait_for_change(self._changed, at_most_s=backoff.after(error) - _RETRY_S)
                else:
                    backoff.reset()
                    self.problem = self._logged = ""
                    await wait_for_change(self._changed, at_most_s=_CHECK_INTERVAL_S)

    def _report(self, error: ApiError | InputError) -> None:
        problem = f"cannot keep the webhook's certificate and CA bundle right: {error}"
        if isinstance(error, ApiError) and error.status == 404:
            problem += "; run `helm upgrade` with the chart, which makes it again"
        if problem != self._logged:
            log.warning("%s", problem)
            self._logged = problem
        # A lost race or a passing outage leaves a working certificate working.
        if self.problem or isinstance(error, InputError) or error.status in (401, 403):
            self.problem = problem

    async def _reconcile(self) -> None:
        configuration = await self._api.get(self._configuration_path, Configuration)
        hosts = sorted({webhook.client_config.host for webhook in configuration.webhooks})
        if not hosts:
            raise InputError(f"webhook configuration {configuration.metadata.name} has no webhooks")
        secret = await self._api.get(self._secret_path, _Secret)

        stored = [(secret.data or self._current).get(key, b"") for key in _SECRET_KEYS]
        try:
            ca, serving = renewed(KeyPair(*stored[:2]), KeyPair(*stored[2:]), hosts, datetime.now(UTC))
        except ValueError as error:
            raise InputError(f"no certificate can be made for {quoted(', '.join(hosts))}: {error}") from None
        wanted = dict(zip(_SECRET_KEYS, (*ca, *serving), strict=True))
        if not wanted.items() <= secret.data.items():
            data = {key: base64.b64encode(value).decode() for key, value in wanted.items()}
            body = {"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data}
            await self._api.patch(self._secret_path, body, msgspec.Raw)
            log.info("stored the webhook's certificate for %s", ", ".join(hosts))

        if outdated := [hook.name for hook in configuration.webhooks if hook.client_config.ca_bundle != ca.certificate]:
            client_config = {"caBundle": base64.b64encode(ca.certificate).decode()}
            change = {
                "metadata": {"resourceVersion": configuration.metadata.resource_version},
                "webhooks": [{"name": name, "clientConfig": client_config} for name in outdated],
            }
            await self._api.patch(self._configuration_path, change, msgspec.Raw, kind="strategic-merge")
            log.info("set the CA bundle of %s", ", ".join(outdated))

        if wanted != self._current:
            self._serve(serving)
            self._current = wanted
