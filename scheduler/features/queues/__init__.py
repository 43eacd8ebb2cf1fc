"""Guarantees, limits and fair shares for teams, and reservations for jobs that have waited."""
