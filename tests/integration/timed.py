"""A service with shorter waits than any flag can set: `python -m tests.integration.timed TIMINGS COMMAND FLAGS...`."""

import json
import sys

from deviceplugin.node.timings import Timings as PluginTimings
from scheduler.settings import Timings as SchedulerTimings
from slicewise.cli.commands import device_plugin, scheduler
from slicewise.cli.entry import build_parser


def main(timings_json, *argv):
    args = build_parser().parse_args(argv)
    fields = json.loads(timings_json)
    if args.command == "scheduler":
        return scheduler.run(args, timings=SchedulerTimings(**fields))
    return device_plugin.run(args, timings=PluginTimings(**fields))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
