"""`slicewise demo`."""

import signal
from argparse import Namespace

from lab.demo import run_demo
from lab.errors import LabError
from protocol.errors import InputError


def run(args: Namespace) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        run_demo(args.filename, keep=args.keep)
    except LabError as error:
        raise InputError(str(error)) from None
    return 0
