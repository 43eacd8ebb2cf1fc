from slicewise.cli.commands.resize import run

__all__ = ["run"]
