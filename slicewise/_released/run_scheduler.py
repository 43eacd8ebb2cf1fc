from slicewise.cli.commands.scheduler import log, run

__all__ = ["log", "run"]
