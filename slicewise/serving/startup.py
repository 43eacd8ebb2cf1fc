"""What both services do first: start logging, read their config files, and say what will have no effect."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from copy import copy

from slicewise.config.files import apply_device_config, apply_node_config_if_any
from slicewise.serving.logs import start_logging

log = logging.getLogger(__name__)


def start_up(args: Namespace) -> None:
    """Completes `args`. Raises InputError."""
    start_up_in_steps(args)


def start_up_in_steps(args: Namespace) -> Namespace:
    """The same, and returns `args` as it was before the node config, to which a later one can be applied."""
    start_logging(debug=args.debug, verbosity=args.v)
    warnings = []
    if args.device_config_file:
        warnings += apply_device_config(args.device_config_file, args, args.options)
    before_node_config = copy(args)
    warnings += apply_node_config_if_any(args)
    warnings += _flags_without_effect(args)
    for warning in warnings:
        log.warning("%s", warning)
    return before_node_config


def _flags_without_effect(args: Namespace) -> Iterator[str]:
    for attribute, option in args.options.items():
        if option.harmless is None:
            continue
        value = getattr(args, attribute)
        if value is not None and value not in option.harmless:
            yield f"{option.flag}={str(value).lower()} has no effect: {option.text}"
