"""From argparse's untyped `Namespace` to a record, once, so that the type checker sees every use of a flag."""

from argparse import Namespace
from typing import TypeVar

import msgspec

Record = TypeVar("Record", bound=msgspec.Struct)


def settings_from(args: Namespace, record: type[Record]) -> Record:
    """The record's fields are named as the flags are. It takes those that it has a field for."""
    return msgspec.convert(args, record, from_attributes=True)
