"""A checkpoint that was lost is rebuilt while the kubelet may be giving claims up."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest

from deviceplugin.dra.preparer import Preparer
from deviceplugin.dra.service import ClaimService
from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.timings import DEFAULT_TIMINGS
from protocol.dra.booking import Granted, booking_config
from protocol.dra.objects import ResourceClaim
from tests.claims import DRIVER, asking, claim, devices


@pytest.mark.parametrize(("given_up", "recovered"), [("uid-c", []), ("another", ["uid-c"])])
def test_a_claim_that_is_unprepared_during_its_look_up_is_not_recorded(tmp_path, given_up, recovered):
    result = {"request": "gpu", "driver": DRIVER, "pool": "n1", "device": "gpu-0"}
    config = booking_config("uid-c", (Granted("gpu", "GPU-a", 1000, 0),))
    raw = claim("c", devices(asking())) | {
        "metadata": {"name": "c", "namespace": "default", "uid": "uid-c"},
        "status": {"allocation": {"devices": {"results": [result], "config": [config]}}},
    }
    checkpoint = Checkpoint(tmp_path)
    service = ClaimService(checkpoint, "n1")

    async def find(path, kind):
        await service.unprepare(given_up)
        return msgspec.json.decode(msgspec.json.encode(raw), type=ResourceClaim)

    api, view = SimpleNamespace(find=find), SimpleNamespace(name="n1")
    driver = SimpleNamespace(cdi_folder=tmp_path, names=SimpleNamespace(family="NVIDIA"))
    preparer = Preparer(api, view, checkpoint, driver, None, DEFAULT_TIMINGS)
    asyncio.run(preparer.recover(("default", "c"), unprepared=service.unprepared_unknown))
    assert list(checkpoint.claims()) == recovered
