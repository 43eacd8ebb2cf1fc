"""The lab's one error."""


class LabError(Exception):
    """A part of the local cluster could not be fetched, started or used."""
