"""A local cluster for the demo and the tests."""
