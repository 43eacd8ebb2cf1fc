import os
import struct

import pytest

from vendors.nvidia.inheritance import clear_blocks


def region(path, size, place, value, magic=19920718):
    content = bytearray(b"\7" * size)
    struct.pack_into("<i", content, 0, magic)
    struct.pack_into("<i", content, place, value)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return bytes(content)


@pytest.mark.parametrize(("size", "place"), [(1_197_897, 1_197_888), (2_008_953, 2_008_904)])
def test_only_a_block_is_cleared_and_no_link_is_followed(tmp_path, size, place):
    blocked, outside = tmp_path / "uid_a/x.cache", tmp_path / "outside"
    expected = {blocked: region(blocked, size, place, 0), outside: region(outside, size, place, -1)}
    region(blocked, size, place, -1)
    for name, value, magic in (("running", 2, 19920718), ("other", -1, 5)):
        expected[tmp_path / f"uid_b/{name}.cache"] = region(tmp_path / f"uid_b/{name}.cache", size, place, value, magic)
    (tmp_path / "uid_b/link.cache").symlink_to(outside)
    os.mkfifo(tmp_path / "uid_b/pipe.cache")
    assert clear_blocks(tmp_path) == [blocked]
    assert [path for path, content in expected.items() if path.read_bytes() != content] == []
