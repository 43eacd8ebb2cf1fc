from protocol.codecs.assignment import Segment, decode_segments, encode_for_pod, encode_segments

__all__ = ["Segment", "decode_segments", "encode_for_pod", "encode_segments"]
