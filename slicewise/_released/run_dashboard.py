from slicewise.cli.commands.dashboard import run

__all__ = ["run"]
