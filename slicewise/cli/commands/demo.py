"""`slicewise demo`."""

import signal
from argparse import Namespace
from pathlib import Path

from msgspec import Struct

from lab.demo import run_demo
from lab.errors import LabError
from protocol.errors import InputError
from slicewise.config.records import settings_from


class _Flags(Struct, frozen=True):
    filename: list[Path]
    keep: bool


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        run_demo(flags.filename, keep=flags.keep)
    except LabError as error:
        raise InputError(str(error)) from None
    return 0
