"""A real server on a free port of this machine, and a client for it."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from taggant.errors import TaggantError, Unavailable
from taggant.progress import Progress, no_progress

COMMAND = (sys.executable, "-P", "-m", "taggant")
PATIENCE_SECONDS = 1800


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def environment_for(home: Path) -> dict[str, str]:
    """Without the caller's own TAGGANT_ variables, so that no real deployment is touched."""
    kept = {name: value for name, value in os.environ.items() if not name.upper().startswith("TAGGANT_")}
    return kept | {"TAGGANT_HOME": str(home), "TAGGANT_ADMIN_TOKEN": secrets.token_urlsafe()}


def wait_for(condition: Callable[[], Any], seconds: float = PATIENCE_SECONDS, pause: float = 0.05) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Unavailable(f"gave up after waiting {seconds:.0f} s")
        time.sleep(pause)
    return result


class Client:
    def __init__(self, url: str, token: str) -> None:
        self.url = url
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=PATIENCE_SECONDS,
            trust_env=False,
        )

    def call(self, method: str, path: str, **request: Any) -> Any:
        response = self.http.request(method, path, **request)
        if response.is_error:
            raise TaggantError(response.json()["detail"])
        return response.json() if "json" in response.headers["content-type"] else response.content

    def is_up(self) -> bool:
        with suppress(httpx.TransportError):
            return self.http.get("/healthz").is_success
        return False

    def finished(self, path: str, progress: Progress = no_progress) -> dict[str, Any]:
        """A model, copy or case, once its job has succeeded."""

        def ended() -> Any:
            record = self.call("GET", path, params={"wait": 0.5})
            progress(record.get("progress", 0))
            return record if record["status"] in ("ready", "failed") else None

        record: dict[str, Any] = wait_for(ended, PATIENCE_SECONDS, pause=0)
        if record["error"]:
            raise TaggantError(record["error"])
        return record

    def sell(self, model_id: str, name: str, progress: Progress = no_progress) -> dict[str, Any]:
        """Add a buyer and wait for its copy, which comes back with the buyer's `token`."""
        buyer = self.call("POST", "/v1/buyers", json={"name": name})
        order = self.call("POST", "/v1/copies", json={"model_id": model_id, "buyer_id": buyer["id"]})
        return self.finished(f"/v1/copies/{order['id']}", progress) | {"token": buyer["token"]}

    def download(self, copy: dict[str, Any]) -> bytes:
        as_buyer = {"Authorization": f"Bearer {copy['token']}"}
        return bytes(self.call("GET", f"/v1/copies/{copy['id']}/download", headers=as_buyer))

    def trace(self, model_id: str, images: Sequence[bytes], labels: Sequence[int], **fields: Any) -> dict[str, Any]:
        files = [("image", (f"suspect-{number}.png", image)) for number, image in enumerate(images, 1)]
        data = {"true_label": [f"#{label}" for label in labels]} | fields
        case: dict[str, Any] = self.call("POST", f"/v1/models/{model_id}/traces", files=files, data=data)
        return case if case["status"] == "ready" else self.finished(f"/v1/traces/{case['id']}")


@contextmanager
def serving(environment: dict[str, str], log: Path) -> Iterator[tuple[Client, subprocess.Popen[bytes]]]:
    port = free_port()
    with log.open("ab") as output:
        server = subprocess.Popen(
            [*COMMAND, "serve", "--port", str(port)], env=environment, stdout=output, stderr=output
        )
    try:
        client = Client(f"http://127.0.0.1:{port}", environment["TAGGANT_ADMIN_TOKEN"])
        wait_for(lambda: server.poll() is not None or client.is_up())
        if server.poll() is not None:
            raise Unavailable(f"the server did not start: {log.read_text()[-500:]}")
        yield client, server
    finally:
        server.terminate()
        server.wait()
