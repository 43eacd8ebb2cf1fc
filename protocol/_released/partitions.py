from protocol.codecs.partitions import (
    Partition,
    Placement,
    State,
    decode_existing,
    decode_partitions,
    encode_existing,
    encode_partitions,
    plan_partitions,
)

__all__ = [
    "Partition",
    "Placement",
    "State",
    "decode_existing",
    "decode_partitions",
    "encode_existing",
    "encode_partitions",
    "plan_partitions",
]
