"""`slicewise explain`: why a pod waits and what would make it fit, or where it runs."""

from argparse import Namespace
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from kube.api import Api
from protocol.errors import InputError
from protocol.objects import Pod
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cluster.holdings import Json
from slicewise.cluster.manifests import Template, read_templates
from slicewise.cluster.view import Cluster
from slicewise.config.records import settings_from
from slicewise.explaining.answer import Answer
from slicewise.explaining.copies import Fitted, fit_together
from slicewise.explaining.explainer import Explainer, Surroundings, likeness
from slicewise.explaining.targets import Target, find_pods
from slicewise.terminal import counted, print_json, printable

_MOST_NAMED = 3
_MOST_EXPLAINED = 200


class _Flags(Struct, frozen=True):
    pod: str | None
    filename: Path | None
    namespace: str | None
    json: bool


class _Outcome(NamedTuple):
    paragraphs: list[list[str]]
    json: Json


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    if flags.pod and flags.filename:
        raise InputError("give a pod's name, or -f FILE, but not both")
    # A manifest is read first, so that a mistake in it is told without a login.
    templates = read_templates(flags.filename, namespace="") if flags.filename else []
    outcome = run_on_cluster(args, partial(_explain, flags, templates))
    if flags.json:
        print_json(outcome.json)
    else:
        print("\n\n".join("\n".join(map(printable, lines)) for lines in outcome.paragraphs))
    return 0


async def _explain(flags: _Flags, templates: list[Template], cluster: Cluster, api: Api) -> _Outcome:
    namespace = flags.namespace or api.default_namespace
    if templates:
        await cluster.load(api)
        outcome = _of_manifest(cluster, await _explainer(cluster, api), templates, namespace)
    elif flags.pod is not None:
        target = Target.of(flags.pod)
        pods, refusals = await find_pods(api, namespace, target)
        await cluster.load_what_we_may(api, namespace)
        outcome = _of_pods(cluster, await _explainer(cluster, api), pods, if_none=f"{target} has no pods.")
        outcome.paragraphs.extend([f"{target}: {refusal}"] for refusal in refusals)
        outcome.json["refusals"] = refusals
    else:
        await cluster.load_what_we_may(api, namespace)
        within = flags.namespace or cluster.only_namespace
        pods = [pod for pod in cluster.waiting_pods() if within in ("", pod.metadata.namespace)]
        if_none = f"No pod waits for a device{f' in namespace {within}' if within else ''}."
        outcome = _of_pods(cluster, await _explainer(cluster, api), pods, if_none=if_none)
    if cluster.settings_problem:
        outcome.paragraphs.append([cluster.settings_problem])
    return outcome


async def _explainer(cluster: Cluster, api: Api) -> Explainer:
    return Explainer(cluster, await Surroundings.read(api, cluster))


def _of_pods(cluster: Cluster, explainer: Explainer, pods: Sequence[Pod], *, if_none: str) -> _Outcome:
    """Those that wait come first, and each answer is given once for all the pods that share it."""
    groups: dict[Hashable, list[Pod]] = {}
    for pod in sorted(pods, key=lambda pod: (bool(pod.spec.node_name), pod.full_name)):
        groups.setdefault(likeness(cluster, pod), []).append(pod)
    paragraphs = []
    answers: list[Answer] = []
    for first, *others in list(groups.values())[:_MOST_EXPLAINED]:
        answer = explainer.apart_from_its_place(first)
        own = [explainer.with_its_place(answer, pod) for pod in (first, *others)]
        answers += own
        paragraphs.append([*own[0].lines(), *_the_same_for(others)])
    if left_out := len(pods) - len(answers):
        paragraphs.append([f"{counted(left_out, 'more pod')} left out: the limit is {_MOST_EXPLAINED} answers."])
    return _Outcome(paragraphs or [[if_none]], {"answers": answers, "left_out": left_out})


def _the_same_for(pods: Sequence[Pod]) -> list[str]:
    names = ", ".join(pod.full_name for pod in pods[:_MOST_NAMED])
    more = f" and {len(pods) - _MOST_NAMED} more" if len(pods) > _MOST_NAMED else ""
    return [f"The same holds for {names}{more}."] if pods else []


def _of_manifest(cluster: Cluster, explainer: Explainer, templates: list[Template], namespace: str) -> _Outcome:
    for template in templates:
        template.pod.metadata.namespace = template.pod.metadata.namespace or namespace
    if cluster.settings.claims:
        cluster.settings.claims.state.shelf.suppose(templates[0].claims, namespace)
    answers = [explainer.new(template.pod, template.constraints) for template in templates]
    placeable = [number for number, answer in enumerate(answers) if answer.state == "fits"]
    fitted = dict(zip(placeable, fit_together(cluster, [templates[number] for number in placeable]), strict=True))

    roles = []
    for number, (template, answer) in enumerate(zip(templates, answers, strict=True)):
        fits = fitted.get(number, Fitted(0))
        _tell_of_copies(answer, template.copies, fits)
        roles.append({**msgspec.to_builtins(answer), "pods": template.copies, "pods_that_fit": fits.copies})
    pods, that_fit = (sum(role[key] for role in roles) for key in ("pods", "pods_that_fit"))
    paragraphs = [list(answer.lines()) for answer in answers]
    if len(answers) > 1:
        paragraphs.append([f"All together, {that_fit} of {pods} fit."])
    return _Outcome(paragraphs, {"fits": that_fit == pods, "pods": pods, "pods_that_fit": that_fit, "answers": roles})


def _tell_of_copies(answer: Answer, copies: int, fits: Fitted) -> None:
    if fits.why_no_more:
        answer.state, answer.summary = "waiting", f"would wait in part: {fits.copies} of {copies} fit."
        answer.details = [f"for the next, {fits.why_no_more}"]
    elif copies != 1:
        answer.notes.append(f"{fits.copies} of {copies} fit.")
