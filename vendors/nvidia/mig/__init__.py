"""Multi-Instance GPU: profiles and requests for them, and making instances on real and emulated cards."""
