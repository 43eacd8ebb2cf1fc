"""One subpackage per device family: a pure description, and a node driver."""
