"""A copy's file over HTTP, with a record of the bytes that really go out."""

import re
from collections.abc import Callable
from functools import partial

from fastapi import Request, Response
from fastapi.responses import FileResponse
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from taggant.options import SUFFIXES, CopyFormat
from taggant.service.core.site import Site
from taggant.service.core.views import Actor
from taggant.service.selling import downloads

# A first download is recorded in this many parts, each just before it is sent.
PARTS = 16


def copy_file(request: Request, site: Site, actor: Actor, copy_id: str, format: CopyFormat) -> Response:
    file = downloads.file_of(site, actor, copy_id, format)
    if file.sha256 in re.findall(r"[0-9a-f]{64}", request.headers.get("if-none-match", "")):
        return Response(status_code=304, headers={"etag": f'"{file.sha256}"'})
    record = partial(downloads.record_sending, site, actor, copy_id, format=format)
    return _RecordedFile(file, f"taggant-{copy_id}{SUFFIXES[format]}", record)


class _RecordedFile(FileResponse):
    # Each chunk is a trip to a thread, so small ones would cost more than the sending.
    chunk_size = 512 * 1024

    def __init__(self, file: downloads.CopyFile, name: str, record: Callable[[int, int], None]) -> None:
        headers = {"etag": f'"{file.sha256}"'}
        super().__init__(file.path, headers=headers, media_type="application/octet-stream", filename=name)
        self._file, self._record = file, record

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # HTTP lets a server answer several ranges with the whole file.
        if "," in Headers(scope=scope).get("range", ""):
            del MutableHeaders(scope=scope)["range"]
        head: Message | None = None
        start = position = recorded = end = 0

        async def recording(message: Message) -> None:
            nonlocal head, start, position, recorded, end
            if message["type"] == "http.response.start":
                # Held back, so that a database that takes no record gives a refusal and not half an answer.
                head, headers = message, Headers(raw=message["headers"])
                if message["status"] in (200, 206):
                    start = position = recorded = int(re.findall(r"\d+", headers.get("content-range", "0"))[0])
                    end = start + int(headers["content-length"])
                return
            position += len(message["body"])
            # Only the first download bears on a trace. A later one is noted once, as it ends.
            if recorded < position <= end and (position == end or not self._file.was_downloaded):
                recorded = min(end, max(position, recorded + self._file.size // PARTS))
                await run_in_threadpool(self._record, start, recorded)
            if head:
                await send(head)
                head = None
            await send(message)

        await super().__call__(scope, receive, recording)
