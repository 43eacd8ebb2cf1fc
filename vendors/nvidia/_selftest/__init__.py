"""`slicewise selftest`: discovery and the limiter, tried on this machine's own driver."""
