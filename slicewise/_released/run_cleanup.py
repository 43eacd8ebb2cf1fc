from slicewise.cli.commands.cleanup import run

__all__ = ["run"]
