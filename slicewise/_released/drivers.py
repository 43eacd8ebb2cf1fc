from slicewise.cli.drivers import drivers_for

__all__ = ["drivers_for"]
