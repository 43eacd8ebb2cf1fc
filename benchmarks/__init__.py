"""Measurements, which are reported and never asserted."""
