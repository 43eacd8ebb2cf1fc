from placement.state.quota import Allowance, Quota, QuotaBook, over_quota, quota_units, read_quota

__all__ = ["Allowance", "Quota", "QuotaBook", "over_quota", "quota_units", "read_quota"]
