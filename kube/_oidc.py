"""The token of `auth-provider: oidc`. kubectl renews it, as the new refresh token must go back into the file."""

import asyncio
import base64
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL

import msgspec

from kube._kubeconfig import Profile, read_profile
from protocol.errors import InputError

_RENEW_EARLY_S = 10.0  # kubectl renews no earlier.


class _Claims(msgspec.Struct):
    exp: float = float("inf")


async def oidc_token(paths: Sequence[Path], profile: Profile) -> tuple[str, float]:
    """The token, and when to ask again. Raises InputError."""
    token = _stored_token(profile)
    if _renew_at(token) <= time.time():
        await _call_kubectl(paths, profile.context)
        token = _stored_token(read_profile(paths, profile.context) or profile)
    if _renew_at(token) + _RENEW_EARLY_S <= time.time():
        raise InputError("the id-token of auth-provider oidc has expired, and kubectl did not renew it; log in again")
    return token, _renew_at(token)


def _stored_token(profile: Profile) -> str:
    provider = profile.user.auth_provider
    return provider.config.get("id-token", "") if provider else ""


def _renew_at(token: str) -> float:
    if not token:
        return 0.0
    try:
        _, claims, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp - _RENEW_EARLY_S
    except ValueError:
        raise InputError("the id-token of auth-provider oidc is not a JSON web token; log in again") from None


async def _call_kubectl(paths: Sequence[Path], context: str) -> None:
    if not (kubectl := shutil.which("kubectl")):
        raise InputError(
            "the id-token of auth-provider oidc has expired, and only kubectl uses its refresh-token; "
            "install kubectl, or change to an exec plugin"
        )
    process = await asyncio.create_subprocess_exec(
        *(kubectl, "get", "--raw=/version", f"--context={context}", "--request-timeout=30s"),
        env=os.environ | {"KUBECONFIG": os.pathsep.join(map(str, paths))},
        stdin=DEVNULL,
        stdout=DEVNULL,
    )
    await process.wait()
