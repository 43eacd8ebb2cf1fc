"""A card's attributes in the domains of NVIDIA's DRA driver, of HAMi's, and of Kubernetes itself."""

import re

from protocol.devices import Profile
from vendors.common.claims import Traits, Version
from vendors.nvidia.claims import HAMI_DRIVER, NVIDIA_DRIVER
from vendors.nvidia.hardware.cards import Card

_STANDARD = "resource.kubernetes.io"

_Attributes = dict[str, str | int | Version]


def card_traits(card: Card) -> Traits:
    common: _Attributes = {"uuid": card.uuid, **_of_its_model(card)}
    nvidia: _Attributes = {"type": "gpu", "index": card.index, **common}
    minor = card.index if card.minor is None else card.minor
    hami: _Attributes = {"type": "hami-gpu", "minor": minor, "pcieBusID": card.identity.bus_id, **common}
    attributes = _within(NVIDIA_DRIVER, nvidia) | _within(HAMI_DRIVER, hami) | _standard(card)
    return Traits(attributes, {f"{NVIDIA_DRIVER}/memory": f"{card.memory_mib}Mi"})


def slice_traits(card: Card, profile: Profile, multiprocessors: int) -> Traits:
    """`card` may itself be an instance that the operator has made."""
    nvidia: _Attributes = {"type": "mig", "profile": profile.name, "parentUUID": card.parent or card.uuid}
    nvidia |= {"parentIndex": card.index, "uuid": card.uuid if card.parent else "", **_of_its_model(card)}
    capacity = {"memory": f"{profile.memory_mib}Mi", "multiprocessors": str(multiprocessors)}
    attributes = _within(NVIDIA_DRIVER, nvidia) | _standard(card)
    return Traits(attributes, {f"{NVIDIA_DRIVER}/{name}": value for name, value in capacity.items()})


def _of_its_model(card: Card) -> _Attributes:
    identity = card.identity
    driver_numbers = [int(number) for number in re.findall("[0-9]+", card.driver_version)][:3]
    return {
        "productName": card.name.partition(" MIG ")[0],
        "brand": identity.brand,
        "architecture": identity.architecture,
        "cudaComputeCapability": Version(*card.compute_capability),
        "driverVersion": Version(*driver_numbers or [0]),
        "cudaDriverVersion": Version(identity.cuda_version // 1000, identity.cuda_version % 1000 // 10),
    }


def _standard(card: Card) -> _Attributes:
    return _within(_STANDARD, {"pciBusID": card.identity.bus_id, "pcieRoot": card.identity.pcie_root})


def _within(domain: str, attributes: _Attributes) -> _Attributes:
    return {f"{domain}/{name}": value for name, value in attributes.items()}
