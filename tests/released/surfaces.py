"""What a release shows besides Python: flags, routes, metrics, annotation keys and chart values.

Each reader returns facts by name. It uses only released Python names, imported late, so it runs on any checkout.
"""

import argparse
import asyncio
import contextlib
import io
import json
import os
import re
import socket
import tempfile
from pathlib import Path
from unittest.mock import patch

import aiohttp
from fastapi import FastAPI
from prometheus_client.core import Metric
from prometheus_client.metrics import MetricWrapperBase
from ruamel.yaml import YAML

REFUSED = "refused"
_USUAL_VALUES = ("1", "a", "/a", "a/b", "a=mig", "90s", ":80", "F", "130%")
_NOWHERE = {
    "current-context": "none",
    "contexts": [{"name": "none", "context": {"cluster": "none", "user": "none"}}],
    "clusters": [{"name": "none", "cluster": {"server": "http://127.0.0.1:1"}}],
    "users": [{"name": "none", "user": {"token": "none"}}],
}


def flags(pinned):
    """By `COMMAND FLAG`: its spellings, its default, its variable, and what some values parse to."""
    facts = {}
    for command, parser in _commands().items():
        for action in parser._actions:
            if not action.option_strings or action.dest == "help":
                continue
            for spelling in action.option_strings:
                name = f"{command} {spelling}"
                facts[name] = _flag(command, parser, action, pinned.get(name, {}))
    return facts


def _commands(**environment):
    from slicewise.cli import build_parser

    with patch.dict(os.environ, environment, clear=True):
        actions = build_parser()._actions
    return next(action.choices for action in actions if isinstance(action, argparse._SubParsersAction))


def _flag(command, parser, action, pinned):
    spelling = action.option_strings[0]
    facts = {"attribute": action.dest, "default": _parsed(parser, action)}
    if action.nargs in (0, "?"):
        facts["alone"] = _parsed(parser, action, spelling)
    if action.nargs != 0:
        pinned_values = [fact.removeprefix("=") for fact in pinned if fact.startswith("=")]
        values = pinned_values or _values_to_try(parser, action)
        parsed = {f"={value}": _parsed(parser, action, f"{spelling}={value}") for value in values}
        facts |= {value: result for value, result in parsed.items() if result != REFUSED}
    pinned_settings = [fact.removeprefix("$") for fact in pinned if fact.startswith("$")]
    for setting in pinned_settings or _settings_to_try(action, facts):
        variable, _, value = setting.partition("=")
        facts[f"${setting}"] = _parsed(_commands(**{variable: value})[command], action)
    return facts


def _settings_to_try(action, facts):
    """`VARIABLE=VALUE` if the help names a variable, with a value that is not the default."""
    variable = re.search(r"\$(\w+)\)$", action.help or "")
    if not variable:
        return []
    value = next(fact for fact in facts if fact.startswith("=") and facts[fact] != facts["default"])
    return [variable[1] + value]


def _values_to_try(parser, action):
    """Every choice, or both ends of the range, as the complaint about a bad value lists them."""
    complaint = ""
    try:
        action.type("?")
    except argparse.ArgumentTypeError as error:
        complaint = str(error)
    if choices := re.search(r"use one of ([\w, -]+)", complaint):
        return choices[1].strip().split(", ")
    if ends := re.search(r"from ([\d.]+) to (\d+)", complaint):
        return ends.groups()
    accepted = [
        value for value in _USUAL_VALUES if _parsed(parser, action, f"{action.option_strings[0]}={value}") != REFUSED
    ]
    return accepted[:2]


def _parsed(parser, action, *arguments):
    required = ["a-pod" for positional in parser._actions if not positional.option_strings and positional.required]
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            value = getattr(parser.parse_args([*required, *arguments]), action.dest)
    except SystemExit:
        return REFUSED
    return json.loads(json.dumps(value, default=str))


@contextlib.asynccontextmanager
async def _leading_service():
    """It is never run, so it sends nothing."""
    from kube.api import Api
    from scheduler.service import SchedulerService
    from scheduler.settings import SchedulerSettings
    from vendors.catalog import all_families

    class Leader(SchedulerService):
        def why_not_placing(self):
            return ""

    with tempfile.NamedTemporaryFile("w") as kubeconfig:
        json.dump(_NOWHERE, kubeconfig)
        kubeconfig.flush()
        async with Api.connect(kubeconfig.name) as api:
            yield Leader(SchedulerSettings(all_families()), api)


def routes():
    """By `SERVER METHOD PATH`. The node's /metrics is scraped by `metrics`."""
    return asyncio.run(_routes())


async def _routes():
    from scheduler.metrics import metrics_routes
    from scheduler.routes import extender_routes
    from slicewise.dashboard.server import application
    from slicewise.serving import probe_routes
    from webhook.admission import WebhookSettings
    from webhook.routes import webhook_routes

    async with _leading_service() as service:
        routers = {
            "extender": extender_routes(service),
            "trials": extender_routes(service, only_trials=True),
            "webhook": webhook_routes(WebhookSettings(service.settings.families)),
            "metrics": metrics_routes(service, legacy=False),
            "probes": probe_routes(str),
        }
    names = [
        f"{server} {method} {route.path}"
        for server, router in routers.items()
        for route in router.routes
        for method in sorted(route.methods)
    ]
    dashboard = application(None, None, str).router.routes()
    names += [f"dashboard {route.method} {route.resource.canonical}" for route in dashboard]
    return dict.fromkeys(names, "served")


def metrics():
    """By `SERVER NAME`: its type and its labels, with --legacy-metrics on."""
    return _declared("scheduler", _scrape_scheduler) | _declared("node", _scrape_node)


def _declared(server, scrape):
    """A metric with no series shows no labels in a scrape, so they are read from the objects that made it."""
    with (
        patch.object(Metric, "__init__", autospec=True, side_effect=Metric.__init__) as families,
        patch.object(MetricWrapperBase, "__init__", autospec=True, side_effect=MetricWrapperBase.__init__) as others,
    ):
        text = asyncio.run(scrape())
    made = [call.args[0] for call in (*families.call_args_list, *others.call_args_list)]
    labels = {
        metric.name if isinstance(metric, Metric) else metric._name: sorted(metric._labelnames)
        for metric in made
        if hasattr(metric, "_labelnames")
    }
    return {
        f"{server} {name}": f"{kind} {{{','.join(labels[name.removesuffix('_total')])}}}"
        for name, kind in re.findall(r"^# TYPE (\S+) (\S+)$", text, re.MULTILINE)
        if not name.endswith("_created")
    }


async def _scrape_scheduler():
    from scheduler.metrics import metrics_routes

    app, from_client, body = FastAPI(), asyncio.Queue(), bytearray()
    from_client.put_nowait({"type": "http.request"})

    async def to_client(message):
        body.extend(message.get("body", b""))

    async with _leading_service() as service:
        app.include_router(metrics_routes(service, legacy=True))
        scope = {"type": "http", "method": "GET", "path": "/metrics", "headers": [], "query_string": b""}
        await app(scope, from_client.get, to_client)
    return body.decode()


async def _scrape_node():
    from deviceplugin.metrics import serving_metrics

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/metrics"
        async with serving_metrics(listener, "node", [], legacy=True), aiohttp.request("GET", url) as response:
            return await response.text()


def annotations(checkout, pinned):
    """The keys of annotations, labels and resources: those with a Python name, and those that a family reads."""
    from protocol import keys
    from vendors.cambricon import modes
    from vendors.catalog import all_families

    facts = {
        f"{module.__name__}.{name}": value
        for module in (keys, modes)
        for name in dir(module)
        if name.isupper() and isinstance(value := getattr(module, name), str)
    }
    candidates = _keys_in_source(checkout) | {name.rpartition(" ")[2] for name in pinned if " reads " in name}
    for name, family in all_families().items():
        for field, value in family.names._asdict().items():
            facts |= _names_field(f"{name} {field}", value)
        facts |= {f"{name} reads {key}": True for key in sorted(candidates) if _is_read(family, key)}
    return facts


def _names_field(name, value):
    if isinstance(value, tuple | frozenset):
        return {f"{name} has {item if isinstance(item, str) else item[0]}": True for item in sorted(value)}
    return {name: value} if value else {}


def _keys_in_source(checkout):
    source = "".join(path.read_text() for path in (checkout / "vendors").rglob("*.py"))
    return set(re.findall(r'"([a-z.]+/[\w.-]+)"', source))


def _is_read(family, key):
    from protocol.errors import InputError
    from protocol.objects import Container, Resources

    container = Container("main", resources=Resources(limits={family.names.count_resource: "1"}))
    try:
        return any(family.request(container, {key: value}) != family.request(container, {}) for value in ("true", "a"))
    except InputError:
        return True


def chart_values(checkout):
    """By dotted path: its default."""
    return dict(_leaves(YAML(typ="safe").load(checkout / "charts/slicewise/values.yaml")))


def _leaves(values, prefix=""):
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def read(surface, checkout: Path, pinned):
    """The values and keys of `pinned` are tried again, wherever the code now keeps them."""
    readers = {
        "flags": lambda: flags(pinned),
        "routes": routes,
        "metrics": metrics,
        "annotations": lambda: annotations(checkout, pinned),
        "chart": lambda: chart_values(checkout),
    }
    return readers[surface]()


SURFACES = ("flags", "routes", "metrics", "annotations", "chart")


def load(surface):
    path = Path(__file__).with_name(f"{surface}.json")
    return json.loads(path.read_text()) if path.exists() else {}


def breaks(released, current):
    """Each released fact that no longer holds, with what it was and what it is. New facts break nothing."""
    found = {}
    for name, fact in released.items():
        if name not in current:
            found[name] = (fact, "gone")
        elif isinstance(fact, dict) and isinstance(current[name], dict) and fact:
            found |= {f"{name}: {part}": change for part, change in breaks(fact, current[name]).items()}
        elif current[name] != fact or type(current[name]) is not type(fact):
            found[name] = (fact, current[name])
    return found
