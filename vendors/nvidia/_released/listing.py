from vendors.nvidia.delivery.cdi_spec import CdiSpec
from vendors.nvidia.delivery.listing import CDI_FILE, Listing
from vendors.nvidia.hardware.cards import LIBRARY_FOLDERS

__all__ = ["CDI_FILE", "LIBRARY_FOLDERS", "CdiSpec", "Listing"]
