"""What both services do first: start logging, read their config files, and say what will have no effect."""

import logging
import os
from argparse import Namespace

from slicewise.config import apply_device_config, apply_node_config
from slicewise.logs import start_logging

log = logging.getLogger(__name__)


def start_up(args: Namespace) -> None:
    """Completes `args`. Raises InputError."""
    start_logging(debug=args.debug, verbosity=args.v)
    warnings = apply_device_config(args.device_config_file, args, args.options) if args.device_config_file else []
    node_config = getattr(args, "node_config_file", None)
    if node_config and ("node_config_file" in args.given or os.access(node_config, os.F_OK)):
        warnings += apply_node_config(node_config, args, args.options)
    for dest, option in args.options.items():
        if option.harmless is not None and (value := getattr(args, dest)) not in (None, *option.harmless):
            warnings.append(f"{option.flag}={str(value).lower()} has no effect: {option.text}")
    for warning in warnings:
        log.warning("%s", warning)
