"""Drivers count in bytes, and bookings in MiB."""

MIB = 2**20
