"""A small blocking JSON client, for the demo and for tests."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import urllib3

from lab.errors import LabError


class HttpError(LabError):
    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"{status}: {body}")
        self.status = status


class Client:
    def __init__(self, url: str, *, ca: Path | None = None, token: str = "") -> None:
        self.url = url
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._pool = urllib3.PoolManager(ca_certs=str(ca) if ca else None, maxsize=64, retries=False, timeout=40)

    def get(self, path: str) -> Any:
        return self.request("GET", path)

    def post(self, path: str, body: object) -> Any:
        return self.request("POST", path, body)

    def patch(self, path: str, body: object) -> Any:
        return self.request("PATCH", path, body, content_type="application/merge-patch+json")

    def delete(self, path: str) -> Any:
        return self.request("DELETE", path)

    def stream(self, path: str) -> Iterator[Any]:
        """A watch's events. Raises urllib3's errors."""
        with self._pool.request("GET", self.url + path, headers=self._headers, preload_content=False) as response:
            if response.status >= 300:
                raise HttpError(response.status, response.data.decode())
            pending = b""
            for chunk in response.stream():
                *lines, pending = (pending + chunk).split(b"\n")
                yield from map(json.loads, lines)

    def request(self, method: str, path: str, body: object = None, *, content_type: str = "application/json") -> Any:
        """Decoded if the answer is JSON, else text. Raises HttpError for a status of 300 or more."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {**self._headers, "Content-Type": content_type}
        try:
            response = self._pool.request(method, self.url + path, body=data, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise LabError(f"no answer from {self.url}{path}: {error}") from None
        text = response.data.decode()
        if response.status >= 300:
            raise HttpError(response.status, text)
        return json.loads(text) if "json" in response.headers.get("Content-Type", "") else text
