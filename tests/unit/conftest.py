import asyncio

import pytest

from placement.fit.fit_pass import FitPass


@pytest.fixture
def run(tmp_path):
    """Runs `work(api, requests)` against a server that gives `answer(request)`, and returns the requests."""
    from tests.unit.wire import serve

    return lambda answer, work, timeout_s=10: asyncio.run(serve(answer, work, tmp_path, timeout_s))


@pytest.fixture
def fits(monkeypatch):
    """The names of the nodes that get the exact fit."""
    names, place = [], FitPass.place
    monkeypatch.setattr(FitPass, "place", lambda self, node, *more: names.append(node.name) or place(self, node, *more))
    return names
