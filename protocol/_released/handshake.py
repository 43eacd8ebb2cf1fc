from protocol.codecs.handshake import Handshake, decode_handshake, encode_handshake, has_signed_off

__all__ = ["Handshake", "decode_handshake", "encode_handshake", "has_signed_off"]
