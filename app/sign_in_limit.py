"""The limit on failed sign-ins. Only a token that a person chose can be guessed at all."""

import ipaddress
import threading
import time
from collections import deque
from contextlib import suppress

from fastapi import Request

from taggant import limits
from taggant.errors import TooManySignIns, Unauthenticated
from taggant.service.core import access
from taggant.service.core.site import Site
from taggant.service.core.views import Actor

REMEMBERED_ADDRESSES = 10_000


class SignInLimiter:
    def __init__(self, site: Site) -> None:
        self._site = site
        # The address that failed longest ago comes first.
        self._failures: dict[str, deque[float]] = {}
        self._lock = threading.Lock()

    def admit(self, request: Request, token: str) -> Actor:
        address = _network_of(request.client.host if request.client else "")
        try:
            actor = access.authenticate(self._site, token)
        except Unauthenticated:
            self._refuse_if_barred(address, has_failed=True)
            raise
        # So one guesser behind a shared address does not lock out those whose tokens Taggant made.
        if actor is access.CONFIGURED_ADMIN:
            self._refuse_if_barred(address, has_failed=False)
        return actor

    def _refuse_if_barred(self, address: str, has_failed: bool) -> None:
        with self._lock:
            failures = self._failures.get(address, deque(maxlen=limits.FAILED_SIGN_INS_A_MINUTE))
            if len(failures) == failures.maxlen and failures[0] > time.monotonic() - 60:
                raise TooManySignIns("too many failed sign-ins; wait a minute")
            if has_failed:
                failures.append(time.monotonic())
                self._failures.pop(address, None)
                self._failures[address] = failures
                if len(self._failures) > REMEMBERED_ADDRESSES:
                    del self._failures[next(iter(self._failures))]


def _network_of(host: str) -> str:
    """One IPv6 machine may use a whole /64."""
    with suppress(ValueError):
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return host
