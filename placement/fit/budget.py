"""How much one pass may try, so that a hopeless pod cannot stall the scheduler."""

MAX_BACKTRACKS = 256
"""On one node."""
MAX_BACKTRACKS_PER_PASS = 2048

FREE_JUDGED_SETS = 70  # Every way to take 4 of 8.
"""How many of a container's sets a family's `rank` may always be shown."""
MAX_JUDGED_SETS = 12_870  # Every way to take 8 of 16.
"""How many at most, while the pass has some to spare."""
SPARE_JUDGED_SETS_PER_PASS = 3 * MAX_JUDGED_SETS


class Budget:
    def __init__(self, backtracks: int = MAX_BACKTRACKS_PER_PASS) -> None:
        self.tries = 0
        """The nodes and the backtracks so far."""
        self._pass_backtracks = backtracks
        self._node_backtracks = 0
        self._spare_sets = SPARE_JUDGED_SETS_PER_PASS

    @property
    def covers_a_node(self) -> bool:
        """Whether the next node would get all its tries."""
        return self._pass_backtracks >= MAX_BACKTRACKS and self._spare_sets >= MAX_JUDGED_SETS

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

    def most_sets_to_judge(self) -> int:
        return min(FREE_JUDGED_SETS + self._spare_sets, MAX_JUDGED_SETS)

    def spend_judged_sets(self, count: int) -> None:
        self._spare_sets -= max(count - FREE_JUDGED_SETS, 0)
