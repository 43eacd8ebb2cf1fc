"""Replaying a trace of pods through the scheduler's own ledger, fit and policies."""
