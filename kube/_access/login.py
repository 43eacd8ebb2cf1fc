"""Who we are to the API server. The client library carries plain credentials, and kubectl all else."""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.config import incluster_config
from kubernetes.aio.config.config_exception import ConfigException
from kubernetes.aio.config.kube_config import KubeConfigLoader

from kube._access.kubeconfig import Fields, Profile, find_kubeconfig, read_profile
from kube._access.kubectl import HOST as KUBECTL_HOST
from kube._access.kubectl import kubectl_proxy
from kube._access.proxy import is_loopback, proxy_for
from protocol.errors import InputError, quoted

log = logging.getLogger(__name__)

_HIDDEN_PROMPTS = "waiting for the kubeconfig's exec plugin; put kubectl on the PATH to see what it asks"


@dataclass(frozen=True)
class LoginTimings:
    reread_s: float = 60.0
    """How soon a rotated token or CA is taken up, if no request has failed."""
    quiet_login_s: float = 3.0
    """After this long we say that a plugin may be waiting for the user."""


class Login:
    """The first reading fixes the context, its server and its user. Later ones renew only credentials and the CA."""

    def __init__(self, kubeconfig: str | None, context: str | None, timings: LoginTimings | None = None) -> None:
        """Raises InputError."""
        self._timings = timings or LoginTimings()
        self.kubectl_socket: Path | None = None
        self._paths = find_kubeconfig(kubeconfig)
        self._are_files = all(path.is_file() for path in self._paths)  # A pipe can be read only once.
        if context and not self._paths:
            raise InputError(f"there is no kubeconfig to have context {quoted(context)}; give one with --kubeconfig")
        self._profile = read_profile(self._paths, context)
        self._reread_at = time.time() + self._timings.reread_s
        self.name = f"kubeconfig {os.pathsep.join(map(str, self._paths))}" if self._paths else "the pod's account"
        may_use_the_pod = not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
        if self._paths and not self._profile and not may_use_the_pod:
            raise InputError(f"cannot use {self.name}: it has no current-context; give --context")

    @property
    def namespace(self) -> str:
        if self._profile:
            return self._profile.namespace
        own = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
        return os.environ.get("POD_NAMESPACE") or (own.read_text().strip() if own.exists() else "default")

    @property
    def server(self) -> str:
        return self._profile.server if self._profile else ""

    @property
    def logs_in(self) -> bool:
        return self._profile is not None and self._profile.logs_in

    @property
    def is_due(self) -> bool:
        """A login may need the user, so it is repeated only after a refusal."""
        return not self.kubectl_socket and not self.logs_in and time.time() >= self._reread_at

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Configuration]:
        """Raises InputError."""
        profile = self._profile
        kubectl = shutil.which("kubectl") if self._are_files else None
        if profile and kubectl and (profile.beyond_the_library or profile.logs_in):
            async with kubectl_proxy(kubectl, self._paths, profile.context) as socket:
                self.kubectl_socket = socket
                yield _plain_configuration(KUBECTL_HOST)
        else:
            yield await self.configuration()

    def reread(self) -> None:
        """Raises InputError."""
        self._reread_at = time.time() + self._timings.reread_s
        old = self._profile
        if old is None or not self._are_files:
            return
        new = read_profile(self._paths, old.context)
        if new and new.server == old.server and new.user_name == old.user_name:
            self._profile = new

    async def configuration(self) -> Configuration:
        """The library's. It may run a plugin. Raises InputError."""
        try:
            if self._profile:
                return await self._configuration_of(self._profile)
            return _configuration_of_pod()
        except InputError:
            raise
        except (ConfigException, OSError, ValueError) as error:
            if self._profile:
                raise InputError(f"cannot use {self.name}: {error}") from None
            raise InputError(f"no cluster found ({error}); give --kubeconfig or set KUBECONFIG") from None

    async def _configuration_of(self, profile: Profile) -> Configuration:
        self._check_that_the_library_can_use(profile)
        configuration = _plain_configuration(profile.server)
        user = _user_for_the_library(profile)
        kubeconfig = {
            "clusters": [{"name": "it", "cluster": profile.cluster | {"server": profile.server}}],
            "users": [{"name": "it", "user": user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        notice = asyncio.get_running_loop().call_later(self._timings.quiet_login_s, log.warning, _HIDDEN_PROMPTS)
        try:
            await KubeConfigLoader(kubeconfig, active_context="it").load_and_set(configuration)
        finally:
            notice.cancel()
        self._check_credentials(configuration, user)

        configuration.proxy = profile.proxy
        if profile.cluster.get("disable-compression"):
            headers = {"Accept-Encoding": "identity"}
            configuration.client_session_kwargs = {**(configuration.client_session_kwargs or {}), "headers": headers}
        return configuration

    def _check_that_the_library_can_use(self, profile: Profile) -> None:
        if profile.beyond_the_library:
            fields = ", ".join(profile.beyond_the_library)
            cure = "put kubectl on the PATH" if self._are_files else "save it as a file, for kubectl to read"
            raise InputError(f"cannot use {self.name}: only kubectl honours {fields}; {cure}")
        if not profile.server.startswith(("https://", "http://")):
            raise InputError(f"cannot use {self.name}: server {quoted(profile.server)} must begin with https://")

    def _check_credentials(self, configuration: Configuration, user: Fields) -> None:
        """The library would go on without them."""
        if bool(configuration.cert_file) != bool(configuration.key_file):
            raise InputError(f"cannot use {self.name}: client-certificate and client-key go together; give both")
        if "exec" in user and not configuration.api_key and not configuration.cert_file:
            plugin = user["exec"]
            hint = " ".join(str(plugin.get("installHint") or "log in again, or install kubectl").split())
            raise InputError(f"the kubeconfig's exec plugin {quoted(plugin.get('command'))} failed; {hint}")


def _user_for_the_library(profile: Profile) -> Fields:
    """Trimmed, so that the library picks the credentials that kubectl would."""
    if not profile.server.startswith("https") and not is_loopback(profile.server):
        return {}  # Keep secrets off a network in plain text.
    user = dict(profile.user)
    if "tokenFile" in user:
        user.pop("token", None)
    if not profile.logs_in:
        user.pop("exec", None)
    if "username" in user:
        user.setdefault("password", "")
    return user


def _configuration_of_pod() -> Configuration:
    configuration = _plain_configuration("")
    incluster_config.load_incluster_config(configuration, try_refresh_token=False)
    configuration.proxy = proxy_for(configuration.host, "", os.environ)
    if configuration.proxy and configuration.proxy.startswith("socks"):
        raise InputError("a pod cannot use a socks5 proxy; add the API server's address to NO_PROXY")
    return configuration


def _plain_configuration(host: str) -> Configuration:
    configuration = Configuration(host=host)
    configuration.proxy = None
    configuration.disable_strict_ssl_verification = True  # Python 3.13 refuses CAs that Go takes.
    configuration.client_session_kwargs = {"trust_env": False}  # Or ~/.netrc would go to the API server.
    return configuration
