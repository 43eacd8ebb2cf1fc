"""How far a watcher is behind the API server, and how long it waits after a failure."""

import random
from collections.abc import Callable


class Standing:
    def __init__(self, *, clock: Callable[[], float], first_retry_s: float, longest_retry_s: float) -> None:
        self.behind_since: float | None = clock()
        """None while a watch is open."""
        self._failing_since: float | None = None
        self._clock = clock
        self._first_retry_s = first_retry_s
        self._longest_retry_s = longest_retry_s
        self._delay_s = first_retry_s

    @property
    def behind_s(self) -> float:
        return self._age_s(self.behind_since)

    @property
    def failing_s(self) -> float:
        return self._age_s(self._failing_since)

    def listed(self) -> None:
        """The back-off stays: a server that lists but cannot watch is still failing."""
        self._failing_since = None
        if self.behind_since is not None:
            self.behind_since = self._clock()

    def fell_behind(self, moment: float) -> None:
        if self.behind_since is None:
            self.behind_since = moment

    def failed(self) -> float:
        """Returns the seconds to wait. They are spread, so that many watchers do not all come back at once."""
        now = self._clock()
        self.fell_behind(now)
        if self._failing_since is None:
            self._failing_since = now
        self._delay_s = min(self._delay_s * 2, self._longest_retry_s)
        return self._delay_s * random.uniform(0.5, 1)

    def recovered(self) -> None:
        self._delay_s = self._first_retry_s
        self._failing_since = None

    def _age_s(self, moment: float | None) -> float:
        return 0.0 if moment is None else self._clock() - moment
