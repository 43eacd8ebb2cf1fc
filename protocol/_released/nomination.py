from protocol.codecs.nomination import Nomination, Victim, encode_nomination, read_nomination

__all__ = ["Nomination", "Victim", "encode_nomination", "read_nomination"]
