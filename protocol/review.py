"""AdmissionReview, v1 and v1beta1: what the API server asks, and our answer."""

import base64
from collections.abc import Sequence

import msgspec

from protocol.errors import InputError, quoted
from protocol.objects import Record
from protocol.text import decode_json

MAX_BODY_MIB = 8  # The API server takes objects of up to 3 MiB, and an update has two.

Response = dict[str, object]

_VERSIONS = ("admission.k8s.io/v1", "admission.k8s.io/v1beta1")
_NOTHING = msgspec.Raw(b"null")
_CONFLICT = 409


class _Kind(Record):
    kind: str = ""


class Question(Record):
    uid: str = ""
    namespace: str = ""
    operation: str = "CREATE"
    kind: _Kind = msgspec.field(default_factory=_Kind)
    dry_run: bool = False
    object: msgspec.Raw = _NOTHING
    old_object: msgspec.Raw = _NOTHING


class Review(Record):
    request: Question
    api_version: str = _VERSIONS[0]

    def answered(self, response: Response) -> dict[str, object]:
        answer = {"uid": self.request.uid, **response}
        return {"apiVersion": self.api_version, "kind": "AdmissionReview", "response": answer}


def read_review(body: bytes) -> Review:
    """Raises InputError."""
    review = decode_json(body, Review, what="the AdmissionReview")
    if review.api_version not in _VERSIONS:
        raise InputError(f"apiVersion {quoted(review.api_version)} is not one of {', '.join(_VERSIONS)}")
    return review


def unread(code: int, error: Exception) -> dict[str, object]:
    """The answer to what is no AdmissionReview."""
    return Review(Question()).answered(refusal(code, error))


def allowance(operations: Sequence[object] = (), warnings: Sequence[str] = ()) -> Response:
    response: Response = {"allowed": True}
    if operations:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(operations)).decode()}
    if warnings:
        response["warnings"] = warnings
    return response


def refusal(code: int, why: object) -> Response:
    return {"allowed": False, "status": {"code": code, "message": str(why)}}


def conflict(why: object) -> Response:
    """Clients read the object again and repeat their write, as after any conflict."""
    return {"allowed": False, "status": {"code": _CONFLICT, "reason": "Conflict", "message": str(why)}}
