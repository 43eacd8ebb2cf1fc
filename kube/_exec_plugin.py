"""Runs a kubeconfig's exec plugin. The client library's runner hides its prompts, and goes on when it fails."""

import asyncio
import base64
import os
import time
from datetime import datetime
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, Literal

import msgspec

from kube._kubeconfig import Cluster, Exec
from protocol.errors import InputError, quoted
from protocol.text import decode_json

_PLUGINS_EXTENSION = "client.authentication.k8s.io/exec"
_RENEW_EARLY_S = 10.0


class Credential(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None

    def renew_at(self) -> float:
        """By the wall clock, which goes on while a laptop sleeps."""
        if self.expiration_timestamp is None:
            return float("inf")
        ends = self.expiration_timestamp.timestamp()
        return ends - min(_RENEW_EARLY_S, max(0, ends - time.time()) / 2)


class _Answer(msgspec.Struct, rename="camel"):
    api_version: str
    status: Credential
    kind: Literal["ExecCredential"] = "ExecCredential"


async def run_plugin(plugin: Exec, cluster: Cluster) -> Credential:
    """Waits as long as the login takes. The plugin writes to our standard error. Raises InputError."""
    name = f"the kubeconfig's exec plugin {plugin.command!r}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise InputError(f"{name} has interactiveMode Always, and standard input is not a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    environment = os.environ | {variable.name: variable.value or "" for variable in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command, *plugin.args, env=environment, stdin=None if interactive else DEVNULL, stdout=PIPE
        )
    except OSError as error:
        hint = "".join(letter for letter in " ".join(plugin.install_hint.split()) if letter.isprintable())
        raise InputError(f"cannot run {name}: {error.strerror}; {hint or 'install it, or correct its path'}") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise InputError(f"{name} failed with exit code {process.returncode}; log in again, or do as it says above")
    return _credential(output, plugin, name)


def _credential(output: bytes, plugin: Exec, name: str) -> Credential:
    answer = decode_json(output, _Answer, what=f"the output of {name}")
    credential = answer.status
    if answer.api_version != plugin.api_version:
        raise InputError(f"{name} answers in {quoted(answer.api_version)}; set the kubeconfig's apiVersion to that")
    if bool(credential.client_certificate_data) != bool(credential.client_key_data):
        raise InputError(f"{name} gave only one of clientCertificateData and clientKeyData")
    if not credential.token and not credential.client_certificate_data:
        raise InputError(f"{name} gave neither a token nor a certificate")
    return credential


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    info: dict[str, Any] = msgspec.to_builtins(cluster)
    info.pop("extensions", None)
    if path := info.pop("certificate-authority", None):
        info["certificate-authority-data"] = base64.b64encode(Path(path).read_bytes()).decode()
    info["config"] = next((entry.extension for entry in cluster.extensions if entry.name == _PLUGINS_EXTENSION), None)
    return info
