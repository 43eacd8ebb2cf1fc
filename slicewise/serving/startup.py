"""What both services do first: start logging, read their config files, and say what will have no effect."""

import logging
import os
from argparse import Namespace
from copy import copy

from slicewise.config.files import apply_device_config, apply_node_config
from slicewise.serving.logs import start_logging

log = logging.getLogger(__name__)


def start_up(args: Namespace) -> None:
    """Completes `args`. Raises InputError."""
    start_up_in_steps(args)


def start_up_in_steps(args: Namespace) -> Namespace:
    """The same, and returns `args` as it was before the node config, to which a later one can be applied."""
    start_logging(debug=args.debug, verbosity=args.v)
    warnings = apply_device_config(args.device_config_file, args, args.options) if args.device_config_file else []
    base = copy(args)
    warnings += read_node_config(args)
    for dest, option in args.options.items():
        if option.harmless is not None and (value := getattr(args, dest)) not in (None, *option.harmless):
            warnings.append(f"{option.flag}={str(value).lower()} has no effect: {option.text}")
    for warning in warnings:
        log.warning("%s", warning)
    return base


def read_node_config(args: Namespace) -> list[str]:
    """Applies it, if there is one. Returns warnings, and raises InputError."""
    path = getattr(args, "node_config_file", None)
    if path and ("node_config_file" in args.given or os.access(path, os.F_OK)):
        return apply_node_config(path, args, args.options)
    return []
