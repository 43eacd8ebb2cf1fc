from vendors.common.pci import has_vendor, pci_folder, pci_place

__all__ = ["has_vendor", "pci_folder", "pci_place"]
