from slicewise.cli.commands.top import run

__all__ = ["run"]
