"""The ledger, the fit and the policies. No I/O."""
