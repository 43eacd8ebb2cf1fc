from vendors.nvidia.delivery.listing import CDI_FILE, CdiSpec, Listing
from vendors.nvidia.hardware.cards import LIBRARY_FOLDERS

__all__ = ["CDI_FILE", "LIBRARY_FOLDERS", "CdiSpec", "Listing"]
