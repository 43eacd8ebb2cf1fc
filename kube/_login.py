"""Has the client library turn a kubeconfig's context, or the pod's account, into its Configuration."""

import base64
import os
import time
from pathlib import Path
from urllib.parse import quote

import msgspec
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.config import incluster_config
from kubernetes.aio.config.config_exception import ConfigException
from kubernetes.aio.config.kube_config import KubeConfigLoader

from kube._exec_plugin import Credential, run_plugin
from kube._kubeconfig import Cluster, Profile, User, find_kubeconfig, read_profile
from kube._oidc import oidc_token
from kube._proxy import is_loopback, proxy_for
from protocol.errors import InputError, quoted

_REREAD_S = 60.0


class Login:
    """The first reading fixes the context, its server and its user. Later ones renew only credentials and the CA."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        """Raises InputError."""
        self.needs_plugin = False
        """True from when a plugin's credential is no longer good until there is a new one."""
        self._paths = find_kubeconfig(kubeconfig)
        self._profile = read_profile(self._paths, context) if self._paths else None
        self._issued: Credential | None = None
        self._issued_until = float("inf")
        self._reread_at = time.time() + _REREAD_S
        self.name = f"kubeconfig {os.pathsep.join(map(str, self._paths))}" if self._paths else "the pod's account"
        if context and not self._paths:
            raise InputError(f"there is no kubeconfig to have context {quoted(context)}; give one with --kubeconfig")
        if self._paths and not self._profile and (kubeconfig or "KUBERNETES_SERVICE_HOST" not in os.environ):
            raise InputError(f"cannot use {self.name}: it has no current-context; give --context")

    @property
    def namespace(self) -> str:
        if self._profile:
            return self._profile.namespace
        own = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
        return os.environ.get("POD_NAMESPACE") or (own.read_text().strip() if own.exists() else "default")

    @property
    def is_due(self) -> bool:
        return self.needs_plugin or time.time() >= min(self._reread_at, self._issued_until)

    def forget_credential(self) -> None:
        """After the server refused it."""
        self._issued = None

    def reread(self) -> None:
        """Raises InputError."""
        self._reread_at = time.time() + _REREAD_S
        old = self._profile
        are_files = all(path.is_file() for path in self._paths)  # A pipe has nothing more to give.
        new = read_profile(self._paths, old.context) if old and are_files else None
        if old and new and (new.cluster.server, new.user_name) == (old.cluster.server, old.user_name):
            self._profile = new
            if new.user != old.user:
                self._issued, self._issued_until, self.needs_plugin = None, float("inf"), False

    async def configuration(self) -> Configuration:
        """May run a plugin. Raises InputError."""
        configuration = Configuration()
        configuration.disable_strict_ssl_verification = True  # Python 3.13 refuses CAs that Go takes.
        configuration.client_session_kwargs = {
            "trust_env": False,  # Or ~/.netrc would go to the API server.
            "headers": _headers(self._profile.cluster, self._profile.user) if self._profile else [],
        }
        try:
            if self._profile:
                await self._load(self._profile, configuration)
            else:
                incluster_config.load_incluster_config(configuration, try_refresh_token=False)
                configuration.proxy = proxy_for(configuration.host, "", os.environ)
        except InputError:
            raise
        except (ConfigException, OSError, ValueError) as error:
            if self._profile:
                raise InputError(f"cannot use {self.name}: {error}") from None
            raise InputError(f"no cluster found ({error}); give --kubeconfig or set KUBECONFIG") from None
        return configuration

    async def _load(self, profile: Profile, configuration: Configuration) -> None:
        cluster = profile.cluster
        if not cluster.server.startswith(("https://", "http://")):
            raise InputError(f"cannot use {self.name}: server {quoted(cluster.server)} must begin with https://")
        proxy = proxy_for(cluster.server, cluster.proxy_url, os.environ)
        # As kubectl does, keep secrets off a network in plain text.
        is_private = cluster.server.startswith("https") or is_loopback(cluster.server)
        user = await self._credentials(profile) if is_private else User()
        chosen = {
            "clusters": [{"name": "it", "cluster": msgspec.to_builtins(cluster)}],
            "users": [{"name": "it", "user": msgspec.to_builtins(user) | _basic(user)}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        await KubeConfigLoader(chosen, active_context="it").load_and_set(configuration)
        configuration.proxy = proxy

    async def _credentials(self, profile: Profile) -> User:
        """The user, with a plain token or certificate in place of whatever gives one."""
        user = profile.user
        token = Path(user.token_file).read_text(encoding="utf-8-sig") if user.token_file else user.token  # noqa: ASYNC240
        plain = msgspec.structs.replace(user, token=token.strip(), token_file="", exec=None, auth_provider=None)
        if user.token_file and not plain.token:
            raise InputError(f"the kubeconfig's tokenFile {user.token_file} is empty")
        if plain.token or plain.username:
            return plain
        if user.auth_provider:
            self.needs_plugin = True
            plain.token, self._issued_until = await oidc_token(self._paths, profile)
        elif user.exec and not user.has_certificate:
            if self._issued is None or time.time() >= self._issued_until:
                self._issued, self.needs_plugin = None, True
                self._issued = await run_plugin(user.exec, profile.cluster)
                self._issued_until = self._issued.renew_at()
            plain.token = (self._issued.token or "").strip()
            plain.client_certificate_data = _base64(self._issued.client_certificate_data)
            plain.client_key_data = _base64(self._issued.client_key_data)
        self.needs_plugin = False
        return plain


def _basic(user: User) -> dict[str, str]:
    """The library drops a username that comes without a password."""
    return {"password": user.password} if user.username else {}


def _base64(text: str | None) -> str:
    return base64.b64encode((text or "").encode()).decode()


def _headers(cluster: Cluster, user: User) -> list[tuple[str, str]]:
    """For the fields that the library does not know."""
    headers = [("Accept-Encoding", "identity")] if cluster.disable_compression else []
    if user.as_user:
        headers.append(("Impersonate-User", user.as_user))
    if user.as_uid:
        headers.append(("Impersonate-Uid", user.as_uid))
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers
