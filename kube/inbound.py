"""Reading the requests that the API server and kube-scheduler send us."""

from starlette.requests import ClientDisconnect, Request

from protocol.errors import InputError


async def read_body(request: Request, *, limit_mib: int) -> bytes:
    """Raises InputError as soon as the body is known to pass the limit."""
    limit = limit_mib * 2**20
    too_large = f"the request is larger than the limit of {limit_mib} MiB"
    if int(request.headers.get("content-length", 0)) > limit:
        raise InputError(too_large)
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                raise InputError(too_large)
            chunks.append(chunk)
    except ClientDisconnect:
        raise InputError("the client hung up before it had sent the request") from None
    return b"".join(chunks)
