"""Waking Celery's workers. A message only says that there is work: the jobs table says which."""

import logging
from functools import cached_property
from typing import Any

RUN_NEXT_JOB = "taggant.run_next_job"
log = logging.getLogger(__name__)


class Broker:
    def __init__(self, url: str) -> None:
        self._url = url

    def announce(self, jobs: int) -> None:
        try:
            for _ in range(jobs):
                self._celery.send_task(RUN_NEXT_JOB, retry=False, ignore_result=True)
        except Exception as error:
            # The sweep makes up for these.
            log.warning("the broker took no message: %s", type(error).__name__)

    def waiting_messages(self) -> int:
        try:
            with self._celery.connection_for_write() as connection:
                queue = self._celery.amqp.default_queue.bind(connection.default_channel)
                return int(queue.queue_declare().message_count)
        except Exception as error:
            log.warning("the broker did not answer: %s", type(error).__name__)
            return 0

    @cached_property
    def _celery(self) -> Any:
        from celery import Celery

        celery = Celery(broker=self._url, set_as_current=False)
        celery.conf.broker_transport_options = {"max_retries": 0, "socket_timeout": 5, "socket_connect_timeout": 5}
        return celery
