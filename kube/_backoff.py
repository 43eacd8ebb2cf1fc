"""How long to stay away after a failure, by whether it may pass."""

import random
from dataclasses import dataclass

from kube.api import ApiError


def is_lasting(error: Exception) -> bool:
    """The same try would fail again, until somebody changes a policy or an object. A lost race is not such."""
    return not isinstance(error, ApiError) or (error.is_final and error.status != 409)


@dataclass
class Backoff:
    """For one object's failures in a row. The waits are spread, so that many who failed together come back apart."""

    first_s: float = 1.0
    longest_s: float = 30.0
    lasting_s: float = 60.0
    _last_s: float = 0.0

    def after(self, error: Exception) -> float:
        """Returns the seconds to wait."""
        self._last_s = min(2 * self._last_s or self.first_s, self.longest_s)
        wait_s = self.lasting_s if is_lasting(error) else self._last_s
        asked_s = error.retry_after_s if isinstance(error, ApiError) else None
        return (asked_s or 0) + wait_s * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._last_s = 0.0
