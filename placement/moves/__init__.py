"""Which pods to move where, so that nodes come free or a job can start."""
