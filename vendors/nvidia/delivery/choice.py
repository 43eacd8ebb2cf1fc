"""Whether cards can reach this node's containers now, and by which strategy."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from protocol.codecs.agent_status import FamilyStatus
from vendors.common.cdi import GUARD
from vendors.common.driver import Handover
from vendors.common.runtime import Runtime, Support, Verdict, cdi_verdict
from vendors.nvidia.delivery.device_nodes import NEEDED_BY_CUDA
from vendors.nvidia.delivery.driver_files import find_driver_files, has_library
from vendors.nvidia.delivery.host_folder import HostFolder
from vendors.nvidia.delivery.listing import Listing
from vendors.nvidia.hardware.cards import Card

AUTO = "auto"

_OR_ENVVAR = ", or set devicePlugin.deviceListStrategy (--device-list-strategy) to envvar"
_OWN_ROOT = HostFolder(Path("/"), Path("/"))


class Delivery(NamedTuple):
    listing: Listing
    """With `auto` replaced by what it stands for."""
    status: FamilyStatus = FamilyStatus()

    def hand_over(self, cards: Sequence[Card]) -> Handover:
        """Raises OSError."""
        handover = self.listing.hand_over(cards)
        if self.listing.lifts_guard and _is_only_cdi(self.listing) and not self.listing.assume_cdi:
            handover.mounts += GUARD
        return handover


class _Obstacle(NamedTuple):
    cause: str
    cure: str
    is_certain: bool = True

    def __str__(self) -> str:
        return f"{self.cause}; {self.cure}"


def may_use_cdi(listing: Listing) -> bool:
    return listing.uses_cdi or AUTO in listing.strategies


def choose_delivery(
    listing: Listing, runtime: Runtime, cards: Sequence[Card], *, or_else: str = _OR_ENVVAR
) -> Delivery:
    """`auto` takes CDI only if nothing speaks against it. A strategy that was asked for fails only on a certainty.

    `or_else` ends the cure for a runtime that ignores CDI.
    """
    real = [card for card in cards if card.minor is not None]
    if not may_use_cdi(listing):
        return Delivery(listing, FamilyStatus(fault=_fault_without_cdi(listing, real)))

    # CRI-O always honours CDI, and does not promise to let a spec's mount replace the kubelet's.
    listing = replace(listing, lifts_guard=runtime.name not in ("", "cri-o"))
    is_auto = AUTO in listing.strategies
    if is_auto:
        listing = replace(listing, strategies=("cdi-cri",))
    verdict = _verdict(listing, runtime)
    obstacles = _of_runtime(listing, verdict, or_else) + _of_folder(listing) + _of_driver(listing, real)
    if is_auto and real and listing.host_root is None:
        obstacles.append(_Obstacle("the host's files cannot be seen from here", "give --host-root"))

    if is_auto and obstacles:
        listing = replace(listing, strategies=("envvar",))
        fault = _fault_without_cdi(listing, real)
        return Delivery(listing, FamilyStatus(fault=fault, strategy="envvar", reason=f"{AUTO}: {obstacles[0].cause}"))
    status = FamilyStatus(
        fault=next((str(obstacle) for obstacle in obstacles if obstacle.is_certain), ""),
        warning=next((str(obstacle) for obstacle in obstacles if not obstacle.is_certain), ""),
        strategy=",".join(listing.strategies),
        reason=f"{AUTO if is_auto else 'as configured'}: {verdict.cause}",
    )
    return Delivery(listing, status)


def _is_only_cdi(listing: Listing) -> bool:
    return all(strategy.startswith("cdi-") for strategy in listing.strategies)


def _verdict(listing: Listing, runtime: Runtime) -> Verdict:
    by_annotation = "cdi-annotations" in listing.strategies
    if listing.assume_cdi:
        return Verdict(Support.YES, "--assume-cdi is given")
    if by_annotation and listing.cdi_annotation_prefix != Listing.cdi_annotation_prefix:
        return Verdict(Support.YES, f"annotations under {listing.cdi_annotation_prefix} are for NVIDIA's runtime")
    return cdi_verdict(runtime, listing.cdi_folder, by_annotation=by_annotation)


def _of_runtime(listing: Listing, verdict: Verdict, or_else: str) -> list[_Obstacle]:
    if verdict.support is Support.YES or not _is_only_cdi(listing):
        return []
    return [_Obstacle(verdict.cause, verdict.cure + or_else, is_certain=verdict.support is Support.NO)]


def _of_folder(listing: Listing) -> list[_Obstacle]:
    folder = listing.cdi_folder.absolute()
    existing = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if existing.is_dir() and os.access(existing, os.W_OK):
        return []
    return [_Obstacle(f"no CDI spec can be written to {folder}", "mount the host's folder there, or give --cdi-dir")]


def _of_driver(listing: Listing, cards: Sequence[Card]) -> list[_Obstacle]:
    if not cards:
        return []
    version = cards[0].driver_version
    driver = find_driver_files(listing.driver, version)
    if driver is None:
        return [_no_libcuda(listing, version)]
    obstacles = []
    hook = listing.hook_program()
    if hook and not hook.serves_newer_cuda:
        cause = f"{hook.path} is too old to let an image use a CUDA that is newer than the driver"
        obstacles.append(_Obstacle(cause, "upgrade NVIDIA's container toolkit to 1.17.5 or later", is_certain=False))
    if hook is None and not driver.is_bundle:
        cause = f"the host has no {listing.cdi_hook}, nor that or nvidia-ctk in the usual folders"
        cure = "install NVIDIA's container toolkit, or set devicePlugin.nvidiaHookPath (--nvidia-cdi-hook-path)"
        obstacles.append(_Obstacle(cause, cure))
    devices = listing.devices
    needed = *NEEDED_BY_CUDA, *(f"dev/nvidia{card.minor}" for card in cards if not card.fault)
    if missing := [path for path in needed if not devices.has(path)]:
        cause = f"the host has no {devices.on_host / missing[0]}, which CUDA needs"
        cure = "run `nvidia-smi; nvidia-modprobe -u -c 0` there at boot, or give --dev-root"
        obstacles.append(_Obstacle(cause, cure, is_certain=False))
    return obstacles


def _fault_without_cdi(listing: Listing, cards: Sequence[Card]) -> str:
    """NVIDIA's runtime finds the libraries by itself, so we judge only a driver that we see to be half there."""
    if not cards or listing.mounted_root == _OWN_ROOT.seen_at:
        return ""
    version = cards[0].driver_version
    has_libcuda = any(has_library(root, f"libcuda.so.{version}") for root in (listing.driver, _OWN_ROOT))
    is_half_there = not has_libcuda and has_library(listing.driver, f"libnvidia-ml.so.{version}")
    return str(_no_libcuda(listing, version)) if is_half_there else ""


def _no_libcuda(listing: Listing, version: str) -> _Obstacle:
    return _Obstacle(
        f"there is no libcuda.so.{version} under the driver's root {listing.driver_root}",
        "install the driver's CUDA library, or set devicePlugin.nvidiaDriverRoot (--nvidia-driver-root): "
        "/ for a driver on the host, /run/nvidia/driver for the GPU Operator's",
    )
