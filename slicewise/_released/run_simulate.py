from slicewise.cli.commands.simulate import prepare, run

__all__ = ["prepare", "run"]
