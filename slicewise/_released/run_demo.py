from slicewise.cli.commands.demo import run

__all__ = ["run"]
