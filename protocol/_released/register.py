from protocol.codecs.register import (
    FORMAT_VERSION,
    MAX_DEVICES,
    Register,
    decode_register,
    encode_register,
    encode_text_register,
)

__all__ = ["FORMAT_VERSION", "MAX_DEVICES", "Register", "decode_register", "encode_register", "encode_text_register"]
