"""How much one pass may try, so that a hopeless pod cannot stall the scheduler."""

MAX_BACKTRACKS = 256
"""On one node."""
MAX_BACKTRACKS_PER_PASS = 2048


class Budget:
    def __init__(self, backtracks: int = MAX_BACKTRACKS_PER_PASS) -> None:
        self.tries = 0
        """The nodes and the backtracks so far."""
        self._pass_backtracks = backtracks
        self._node_backtracks = 0

    @property
    def covers_a_node(self) -> bool:
        """Whether the next node would get all its tries."""
        return self._pass_backtracks >= MAX_BACKTRACKS

    @property
    def is_spent(self) -> bool:
        return self._pass_backtracks == 0

    def start_node(self) -> None:
        self.tries += 1
        self._node_backtracks = MAX_BACKTRACKS

    def spend_backtrack(self) -> bool:
        """Whether any are left afterwards."""
        if self._node_backtracks > 0 and self._pass_backtracks > 0:
            self.tries += 1
            self._node_backtracks -= 1
            self._pass_backtracks -= 1
        return self._node_backtracks > 0 and self._pass_backtracks > 0
