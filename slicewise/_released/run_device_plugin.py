from slicewise.cli.commands.device_plugin import log, run

__all__ = ["log", "run"]
