from vendors.common.atomic import replace_file

__all__ = ["replace_file"]
