"""The one error for bad input, and how input is shown in messages."""

_LONGEST_QUOTE = 80


class InputError(ValueError):
    """Something that we were given cannot be used. The message names the cause and, where there is one, the cure."""


def quoted(value: object) -> str:
    """Show foreign text in a message: short, on one line, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")
