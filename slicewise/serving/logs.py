"""Logs as JSON lines, so that no pod's name or annotation can pass for a line of ours."""

import json
import logging
from datetime import UTC, datetime

_DEBUG_FROM_VERBOSITY = 5


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(*, debug: bool, verbosity: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    level = logging.DEBUG if debug or verbosity >= _DEBUG_FROM_VERBOSITY else logging.INFO
    logging.basicConfig(level=level, handlers=[handler])
