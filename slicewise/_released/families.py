from slicewise.config.families import families_for

__all__ = ["families_for"]
