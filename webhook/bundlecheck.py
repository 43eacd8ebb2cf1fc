"""For a certificate that someone else issues: checks that the API server would trust it."""

import asyncio
import logging
import ssl
from contextlib import suppress

from kube.api import Api, ApiError
from webhook.configuration import CONFIGURATIONS, Configuration

log = logging.getLogger(__name__)

_HANDSHAKE_ROUNDS = 4


class BundleChecker:
    def __init__(self, api: Api, *, configuration: str, served: ssl.SSLContext, interval_s: float = 3.0) -> None:
        self.problem = f"the CA bundle of {configuration} has not been checked yet"
        self._api = api
        self._name = configuration
        self._served = served
        self._interval_s = interval_s

    @property
    def certificate_problem(self) -> str:
        return self.problem

    async def run(self) -> None:
        while True:
            try:
                problem = self._check(await self._api.get(f"{CONFIGURATIONS}/{self._name}", Configuration))
            except ApiError as error:
                problem = self.problem and f"cannot check the CA bundle: {error}"
            if problem and problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem
            await asyncio.sleep(self._interval_s)

    def _check(self, configuration: Configuration) -> str:
        for webhook in configuration.webhooks:
            try:
                _shake_hands(self._served, webhook.client_config.ca_bundle, webhook.client_config.host)
            except (ssl.SSLError, ValueError) as error:
                return (
                    f"the CA bundle of webhook {webhook.name} in {self._name} does not match the served certificate "
                    f"({error}); have its issuer set the bundle"
                )
        return ""


def _shake_hands(served: ssl.SSLContext, bundle: bytes, host: str) -> None:
    """In memory, as the API server would over the network."""
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    trusting.load_verify_locations(cadata=bundle.decode())
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = trusting.wrap_bio(down, up, server_hostname=host), served.wrap_bio(up, down, server_side=True)
    for _ in range(_HANDSHAKE_ROUNDS):
        for side in (client, server):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    client.do_handshake()
