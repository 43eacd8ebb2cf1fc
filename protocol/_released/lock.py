from protocol.codecs.lock import Owner, decode_lock, encode_lock, owner_of

__all__ = ["Owner", "decode_lock", "encode_lock", "owner_of"]
