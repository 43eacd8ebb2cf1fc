from slicewise.cli.commands.device_plugin import log, run
from slicewise.serving.startup import start_up

__all__ = ["log", "run", "start_up"]
