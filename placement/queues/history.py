"""What each queue has borrowed of late: a mean in which the past counts for less and less."""

from placement.state.queues import QueueBook
from protocol.codecs.queue_state import StoredHistory

_NEGLIGIBLE = 0.5  # Thousandths of a card.


class History:
    """The figures themselves are on the teams. Times are in seconds since 1970."""

    def __init__(self, queues: QueueBook) -> None:
        self._queues = queues
        self._at_s: float | None = None

    def advance(self, now_s: float) -> None:
        """What is borrowed now is taken to have been since the last call."""
        kept = self._kept_after(now_s - self._at_s) if self._at_s is not None else 1.0
        self._at_s = now_s
        for team in self._queues.teams.values() if kept < 1 else ():
            for pool in team.held.keys() | team.history.keys():
                borrowed = team.borrowed(pool)
                mean = kept * team.history.get(pool, 0.0) + (1 - kept) * borrowed
                if borrowed or mean >= _NEGLIGIBLE:
                    team.history[pool] = mean
                else:
                    team.history.pop(pool, None)

    def restore(self, stored: StoredHistory, *, now_s: float) -> None:
        """Pods go on running while no scheduler does, so the gap counts like any other time."""
        for name, team in self._queues.teams.items():
            team.history = {pool: mean for pool, mean in stored.borrowed.get(name, {}).items() if mean > 0}
        self._at_s = stored.at_s or None
        self.advance(now_s)

    def stored(self) -> StoredHistory:
        teams = (team for team in self._queues.teams.values() if team.history)
        borrowed = {team.name: {pool: round(mean, 3) for pool, mean in team.history.items()} for team in teams}
        return StoredHistory(self._at_s or 0.0, borrowed)

    def _kept_after(self, seconds: float) -> float:
        """A half-life of 0 means no memory, and so no history at all."""
        config = self._queues.config
        if config is None or not config.half_life_s:
            for team in self._queues.teams.values():
                team.history.clear()
            return 1.0
        return float(0.5 ** (max(seconds, 0) / config.half_life_s))
