import asyncio
import json

from slicewise.cluster.view import Cluster
from slicewise.dashboard.server import _State
from tests.builders import as_pod, share
from tests.unit.ledgers import SETTINGS
from tests.unit.wire import by_path


def test_the_page_is_served_while_the_read_of_a_waiting_pod_hangs(run):
    cluster = Cluster(SETTINGS)
    cluster.put_pod(as_pod(share(1000)))

    async def work(api, requests):
        async with asyncio.timeout(30):
            state = json.loads(await _State(cluster, api, lambda: "", patience_s=0.01).body())
        assert state["waiting"] == [{"pod": "default/p", "causes": ["not looked at yet"], "change": ""}]

    run(by_path(pods=None), work, timeout_s=3600)
