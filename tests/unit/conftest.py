import asyncio

import pytest


@pytest.fixture
def run(tmp_path):
    """Runs `work(api, requests)` against a server that gives `answer(request)`, and returns the requests."""
    from tests.unit.wire import serve

    return lambda answer, work, timeout_s=10: asyncio.run(serve(answer, work, tmp_path, timeout_s))
