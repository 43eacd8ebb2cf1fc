from slicewise.cli.commands.doctor import run

__all__ = ["run"]
