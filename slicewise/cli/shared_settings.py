"""The flags that the scheduler and the tools must agree on, on their way through the cluster."""

import asyncio
import logging
from argparse import ArgumentError, ArgumentParser, Namespace
from contextlib import suppress

import msgspec

from kube.api import Api, ApiError, namespaced_path
from protocol.codecs.published_settings import NAME, NAMESPACE, PublishedSettings, decode_settings, encode_settings
from protocol.errors import InputError
from protocol.objects import ConfigMap
from protocol.text import parse_duration_s
from slicewise.cli.service_flags import shared_flags
from slicewise.config.files import apply_device_config_text, as_flag

log = logging.getLogger(__name__)

_PATH = namespaced_path(NAMESPACE, "configmaps", NAME)
_MANAGED_BY = "app.kubernetes.io/managed-by"
_BY_A_SCHEDULER = "slicewise-scheduler"
_LOOK_AGAIN_S = 60.0
_WITHDRAW_S = 2.0


def _parser() -> ArgumentParser:
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.set_defaults(options={}, given=frozenset())
    shared_flags(parser)
    return parser


async def read_published(api: Api) -> PublishedSettings | None:
    """Raises ApiError and InputError."""
    config_map = await api.find(_PATH, ConfigMap)
    return decode_settings(config_map.data) if config_map else None


def complete_args(args: Namespace, published: PublishedSettings | None) -> None:
    """Gives a tool each shared flag that its command line lacks, or else the default. Raises InputError."""
    try:
        theirs, _ = _parser().parse_known_args(published.flags if published else [])
    except ArgumentError as error:
        raise InputError(str(error)) from None
    if "vendors" in args.given:  # Their sections of the device config are read only if they are on.
        theirs.vendors = args.vendors
    if published and published.device_config.strip():
        apply_device_config_text(published.device_config, theirs, theirs.options, source="its device config")
    for attribute in theirs.options.keys() - args.given:
        setattr(args, attribute, getattr(theirs, attribute))


class Publisher:
    """For a scheduler that runs without the chart. A ConfigMap that the chart has written is left alone."""

    def __init__(self, api: Api, args: Namespace, *, own_namespace: str) -> None:
        self._api = api
        self._data = encode_settings(PublishedSettings(_spelled_flags(args), own_namespace))
        self._written: ConfigMap | None = None

    async def run(self) -> None:
        while True:
            try:
                if not await self._publish():
                    return
            except ApiError as error:
                if error.is_final and error.status != 409:
                    log.info("the tools will need our flags, since we cannot publish them: %s", error)
                    return
            await asyncio.sleep(_LOOK_AGAIN_S)

    async def withdraw(self) -> None:
        """Unless a successor has written its own."""
        if self._written:
            unchanged = {"preconditions": {"resourceVersion": self._written.metadata.resource_version}}
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_WITHDRAW_S):
                    await self._api.delete(_PATH, unchanged)

    async def _publish(self) -> bool:
        """Returns False if the ConfigMap is somebody else's."""
        current = await self._api.find(_PATH, ConfigMap)
        if current is None:
            metadata = {"name": NAME, "labels": {_MANAGED_BY: _BY_A_SCHEDULER}}
            await self._api.create(namespaced_path(NAMESPACE, "configmaps"), {"metadata": metadata, "data": self._data})
            self._written = await self._api.find(_PATH, ConfigMap)
        elif current.metadata.labels.get(_MANAGED_BY) != _BY_A_SCHEDULER:
            return False
        elif self._written is None:  # Only once, or two replicas with different flags would take turns.
            self._written = await self._api.patch(_PATH, {"data": self._data}, ConfigMap)
        return True


def _spelled_flags(args: Namespace) -> list[str]:
    """Those that differ from the defaults, whether by the command line or by the device config."""
    defaults = _parser().parse_args([])
    spelled = []
    for attribute, option in defaults.options.items():
        value = getattr(args, attribute)
        if value != getattr(defaults, attribute):
            text = f"{value:f}s" if option.parse is parse_duration_s else as_flag(msgspec.to_builtins(value))
            spelled.append(f"{option.flag}={text}")
    return spelled
