"""The vocabulary that every part shares, and its annotation codecs. No I/O."""
