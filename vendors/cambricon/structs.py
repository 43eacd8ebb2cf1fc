"""The structs of libcndev.so. A number in a name is the API version that has it."""

from ctypes import Structure, c_char, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

_Field = tuple[str, Any]

_VERSION: _Field = ("version", c_int32)


def _all(kind: Any, names: str) -> list[_Field]:
    return [(name, kind) for name in names.split()]


_REMOTE = (
    *(_VERSION, *_all(c_uint64, "mc_sn ba_sn"), *_all(c_uint32, "slot port"), ("ip", c_uint8 * 16)),
    *(("uuid", c_char * 37), *_all(c_uint32, "ip_version is_ip_valid"), ("connect_type", c_int32), ("ncs", c_uint64)),
)


class Number(Structure):
    """CardInfo, NUMANodeId, ComputeMode, SMLUMode, and CardHealthState in API 5."""

    _fields_ = (_VERSION, ("value", c_int32))


class Uuid(Structure):
    _fields_ = (_VERSION, ("uuid", c_char * 37), ("ncs", c_uint64))


class Serials(Structure):
    _fields_ = (_VERSION, *_all(c_uint64, "card motherboard"))


class Memory5(Structure):
    _fields_ = (_VERSION, *_all(c_int64, "total used virtual_total virtual_used channels"), ("each", c_int64 * 20))


class Memory6(Structure):
    _fields_ = (*_all(c_int64, "total used reserved virtual_total virtual_used shared"), ("spare", c_uint64 * 16))


class Pcie5(Structure):
    _fields_ = (
        *(_VERSION, *_all(c_uint32, "subsystem id"), *_all(c_uint16, "vendor subsystem_vendor")),
        *(*_all(c_uint32, "domain bus device function"), ("physical_slot", c_void_p), ("slot", c_int32)),
    )


class Pcie6(Structure):
    _fields_ = (
        *(*_all(c_uint32, "subsystem id"), *_all(c_uint16, "vendor subsystem_vendor")),
        *(*_all(c_uint32, "domain bus device function"), *_all(c_uint16, "module slot"), ("spare", c_uint32 * 8)),
    )


class Health6(Structure):
    _fields_ = (_VERSION, *_all(c_int32, "value device_state driver_state"))


class Link5(Structure):
    _fields_ = (_VERSION, *_all(c_int32, "state serdes"))


class Link6(Structure):
    _fields_ = (*_all(c_int32, "state serdes presence"), ("progress", c_uint32), ("spare", c_uint32 * 7))


class Remote5(Structure):
    _fields_ = _REMOTE


class Remote6(Structure):
    _fields_ = (*_REMOTE, ("mac", c_uint8 * 6), ("port_name", c_char * 256))


class SmluSet(Structure):
    _fields_ = (_VERSION, ("cores", c_uint32), ("bytes", c_uint64))


class SmluProfileIds(Structure):
    _fields_ = (_VERSION, ("count", c_int32), ("ids", c_int32 * 128))


class SmluProfile(Structure):
    _fields_ = (
        *(_VERSION, ("id", c_int32), ("name", c_char * 100), *_all(c_uint32, "capacity room")),
        *(("cores", c_uint32 * 2), ("bytes", c_uint64 * 2)),
    )


class Smlu(Structure):
    _fields_ = (
        *(
            _VERSION,
            *_all(c_int32, "profile_id id"),
            ("uuid", c_char * 37),
            *_all(c_int32, "domain bus device function"),
        ),
        *_all(c_char * 100, "profile_name name device_node"),
        *(("cores", c_uint32 * 2), ("bytes", c_uint64 * 2), ("spare", c_uint32 * 128)),
    )
