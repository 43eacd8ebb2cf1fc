from protocol.codecs.resize import Status, Target, Wish, encode_holders, encode_status, read_status, read_wish, resized

__all__ = ["Status", "Target", "Wish", "encode_holders", "encode_status", "read_status", "read_wish", "resized"]
