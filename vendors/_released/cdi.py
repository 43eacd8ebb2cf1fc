from vendors.common.cdi import Edits, spec_name, write_spec

__all__ = ["Edits", "spec_name", "write_spec"]
