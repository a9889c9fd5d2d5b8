"""A log line and metrics for every request. Neither holds a header, a query or a body."""

import logging
import time

from prometheus_client import CollectorRegistry, Gauge, Histogram, generate_latest
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taggant.service.core import jobs
from taggant.service.core.site import Site

POLICY = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self' blob: data:; "
POLICY += "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
SAFE_HEADERS = {
    "content-security-policy": POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
METHODS = ("GET", "HEAD", "POST", "DELETE")
# Registrations and downloads take minutes.
BUCKETS = (*Histogram.DEFAULT_BUCKETS[:-1], 20, 30, 60, 120, 300, 600, 1800, 3600)
log = logging.getLogger("taggant.http")


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self.requests = Histogram(
            "taggant_request_seconds",
            "Time to answer",
            ["method", "route", "status"],
            registry=self._registry,
            buckets=BUCKETS,
        )
        self._jobs = Gauge("taggant_jobs", "Jobs in the whole deployment", ["kind", "status"], registry=self._registry)

    def exposition(self, site: Site) -> bytes:
        self._jobs.clear()
        for kind, status, count in jobs.counts(site):
            self._jobs.labels(kind, status).set(count)
        return generate_latest(self._registry)


class Observed:
    """Also adds the headers that every response should have."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in SAFE_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self.app(scope, receive, sending)
        finally:
            seconds, route = time.perf_counter() - started, getattr(scope.get("route"), "path", "other")
            method = scope["method"] if scope["method"] in METHODS else "other"
            self.metrics.requests.labels(method, route, status).observe(seconds)
            if route != "/healthz" or status != 200:
                log.info(
                    "request",
                    extra={"method": method, "route": route, "status": status, "seconds": round(seconds, 4)},
                )
