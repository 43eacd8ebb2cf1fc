import pytest
from prometheus_client import generate_latest

from kube.gauges import Gauge, Scrape
from placement.steps import run_to_end
from scheduler.service.exposition import Exposition

GAUGES = (
    Gauge("new_bytes", "Some bytes", "cards", "bytes", ("node", "node_pool"), "oldBytes", ("nodeid", "zz", "index")),
    Gauge("new_part", "A part", "cards", "part", ("index",)),
    Gauge("", "Only an old name", "cards", "part", ("node",), "oldPart", ("nodeid",)),
    Gauge("new_nothing", "No series", "others", "one", ("node",)),
)


@pytest.mark.parametrize("legacy", [False, True])
def test_the_text_is_what_prometheus_client_writes(legacy):
    pools = ['a "quoted" one', "back\\slash", "two\nlines", "100%s {größer}", "plain " * 30]
    rows = [
        {"node": f"n{n}", "node_pool": pools[n % 5], "index": n, "bytes": n * 2**20, "part": n / 7 if n % 3 else None}
        for n in range(1500)  # Enough for some to be compressed.
    ]
    text = Exposition(GAUGES, legacy=legacy)
    for start in range(0, len(rows), 10):
        run_to_end(text.add({"cards": rows[start : start + 10]}))
    assert b"".join(text.pieces()) == generate_latest(Scrape(GAUGES, {"cards": rows, "others": []}, legacy))
