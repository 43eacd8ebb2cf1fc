from vendors.common.userfile import MAX_FILE_BYTES, T, read_text, read_user_file

__all__ = ["MAX_FILE_BYTES", "T", "read_text", "read_user_file"]
