from slicewise.cli.commands.mps_daemon import run

__all__ = ["run"]
