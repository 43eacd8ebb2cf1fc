from slicewise.cli.commands.explain import run

__all__ = ["run"]
