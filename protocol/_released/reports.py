from protocol.codecs.reports import (
    FOREIGN_FORMAT_VERSION,
    Associated,
    Disagreements,
    decode_associated,
    decode_disagreements,
    decode_links,
    decode_memory,
    encode_associated,
    encode_disagreements,
    encode_links,
    encode_memory,
)

__all__ = [
    "FOREIGN_FORMAT_VERSION",
    "Associated",
    "Disagreements",
    "decode_associated",
    "decode_disagreements",
    "decode_links",
    "decode_memory",
    "encode_associated",
    "encode_disagreements",
    "encode_links",
    "encode_memory",
]
