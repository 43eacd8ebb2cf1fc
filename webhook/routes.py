"""AdmissionReview over HTTP."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from fastapi import APIRouter, Request

from kube.inbound import QuickRoute, read_body
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.review import MAX_BODY_MIB as MAX_BODY_MIB
from protocol.review import Question, Response, allowance, read_review, refusal, unread
from protocol.text import decode_json
from webhook.admission import DeniedError, WebhookSettings, admit
from webhook.claim_specs import review_claim

_Answer = Callable[[bytes], Awaitable[dict[str, object]]]


def webhook_routes(settings: WebhookSettings) -> APIRouter:
    async def review_pod(body: bytes) -> dict[str, object]:
        if settings.claims and b'"resourceClaims"' in body:
            await settings.claims.wait_for_those_of(body)
        return review(body, settings)

    router = APIRouter()
    QuickRoute(partial(_serve, review_pod)).add_to(router, "/webhook")
    if settings.claims:
        QuickRoute(partial(_serve, partial(review_claim, claims=settings.claims))).add_to(router, "/webhook/claims")
    return router


def review(body: bytes, settings: WebhookSettings) -> dict[str, object]:
    try:
        asked = read_review(body)
    except InputError as error:
        return unread(400, error)
    return asked.answered(_decide(asked.request, settings))


async def _serve(answer: _Answer, request: Request) -> bytes:
    try:
        body = await read_body(request, limit_mib=MAX_BODY_MIB)
    except InputError as error:
        return msgspec.json.encode(unread(413, error))
    return msgspec.json.encode(await answer(body))


def _decide(request: Question, settings: WebhookSettings) -> Response:
    if request.operation != "CREATE":
        return allowance()  # On an update, the annotations that we strip would be real.
    try:
        pod = decode_json(request.object, Pod, what="the pod")
    except InputError as error:
        return refusal(400, error)
    pod.metadata.namespace = request.namespace or pod.metadata.namespace
    try:
        admission = admit(pod, settings)
    except DeniedError as error:
        return refusal(403, error)
    except InputError as error:
        return refusal(500, error)  # HAMi's code for an invalid value.

    response = allowance(admission.operations, admission.warnings)
    if admission.note:
        response["status"] = {"code": 200, "message": admission.note}
    return response
