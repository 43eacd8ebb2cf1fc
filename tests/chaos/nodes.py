"""Like `lab.nodes`, but the agents look around less often. That leaves more of the cores to the pods."""

import logging
import sys

import uvloop

from deviceplugin.node.settings import AgentSettings
from deviceplugin.node.timings import Timings
from lab.nodes import run_nodes

if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
    settings = AgentSettings(timings=Timings(poll_s=2, device_report_round_s=10), dra=True)
    uvloop.run(run_nodes(*sys.argv[1:], settings=settings))
