"""AdmissionReview, v1 and v1beta1, over HTTP."""

import base64

import msgspec
from fastapi import APIRouter, Request

from kube.inbound import QuickRoute, read_body
from protocol.errors import InputError, quoted
from protocol.objects import Pod, Record
from protocol.text import decode_json
from webhook.admission import DeniedError, WebhookSettings, admit

MAX_BODY_MIB = 8  # The API server takes objects of up to 3 MiB.

_VERSIONS = ("admission.k8s.io/v1", "admission.k8s.io/v1beta1")


class _Request(Record):
    uid: str = ""
    namespace: str = ""
    operation: str = "CREATE"
    object: msgspec.Raw = msgspec.Raw(b"null")


class _Review(Record):
    request: _Request
    api_version: str = _VERSIONS[0]


def webhook_routes(settings: WebhookSettings) -> APIRouter:
    router = APIRouter()

    async def webhook(request: Request) -> bytes:
        try:
            body = await read_body(request, limit_mib=MAX_BODY_MIB)
        except InputError as error:
            answer = _review(_VERSIONS[0], "", _refusal(413, error))
        else:
            answer = review(body, settings)
        return msgspec.json.encode(answer)

    QuickRoute(webhook).add_to(router, "/webhook")
    return router


def review(body: bytes, settings: WebhookSettings) -> dict[str, object]:
    try:
        asked = decode_json(body, _Review, what="the AdmissionReview")
        if asked.api_version not in _VERSIONS:
            raise InputError(f"apiVersion {quoted(asked.api_version)} is not one of {', '.join(_VERSIONS)}")
    except InputError as error:
        return _review(_VERSIONS[0], "", _refusal(400, error))
    return _review(asked.api_version, asked.request.uid, _decide(asked.request, settings))


def _decide(request: _Request, settings: WebhookSettings) -> dict[str, object]:
    if request.operation != "CREATE":
        return {"allowed": True}  # On an update, the annotations that we strip would be real.
    try:
        pod = decode_json(request.object, Pod, what="the pod")
    except InputError as error:
        return _refusal(400, error)
    pod.metadata.namespace = request.namespace or pod.metadata.namespace
    try:
        admission = admit(pod, settings)
    except DeniedError as error:
        return _refusal(403, error)
    except InputError as error:
        return _refusal(500, error)  # HAMi's code for an invalid value.

    response: dict[str, object] = {"allowed": True}
    if admission.operations:
        response |= {
            "patchType": "JSONPatch",
            "patch": base64.b64encode(msgspec.json.encode(admission.operations)).decode(),
        }
    if admission.warnings:
        response["warnings"] = admission.warnings
    if admission.note:
        response["status"] = {"code": 200, "message": admission.note}
    return response


def _refusal(code: int, error: Exception) -> dict[str, object]:
    return {"allowed": False, "status": {"code": code, "message": str(error)}}


def _review(version: str, uid: str, response: dict[str, object]) -> dict[str, object]:
    return {"apiVersion": version, "kind": "AdmissionReview", "response": {"uid": uid, **response}}
