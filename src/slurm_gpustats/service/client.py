"""A Source that asks the service."""

import json

# The socket module's enums would cost a tenth of the whole command.
from _socket import AF_UNIX, SOCK_STREAM, socket
from collections.abc import Callable
from typing import Any

from slurm_gpustats.core import query as queries
from slurm_gpustats.core.codec import encode
from slurm_gpustats.core.errors import InputError, UnreachableError
from slurm_gpustats.core.records import Job
from slurm_gpustats.service.protocol import LARGEST_REQUEST_BYTES, protocol_version, unpack_result

_ANSWER_SECONDS = 120.0


class ServiceClient:
    def __init__(self, path: str, fallback: Callable[[], queries.Source] | None) -> None:
        """`fallback` answers where the socket is left over from a service that is gone, or of another release."""
        self._path, self._fallback = path, fallback

    def about(self) -> queries.About:
        about: queries.About = self._ask("about", None)
        return about

    def jobs(self, query: queries.JobQuery) -> list[Job]:
        return list(self._ask("jobs", query))

    def usage(self, query: queries.UsageQuery) -> list[queries.UsageRow]:
        return list(self._ask("usage", query))

    def losses(self, query: queries.LossQuery) -> list[queries.LossRow]:
        return list(self._ask("losses", query))

    def cards(self, query: queries.Filter) -> queries.CardReport:
        return queries.CardReport(*self._ask("cards", query))

    def health(self, query: queries.Filter) -> queries.HealthReport:
        return queries.HealthReport(*self._ask("health", query))

    def _ask(self, method: str, query: Any) -> Any:
        request = json.dumps({"version": protocol_version(), "method": method, "query": encode(query)}).encode() + b"\n"
        if len(request) > LARGEST_REQUEST_BYTES:
            raise InputError("the query is larger than the service's limit of 1 MiB; name fewer jobs or nodes")
        try:
            answer = json.loads(self._exchange(request))
        except (ConnectionRefusedError, FileNotFoundError):
            answer = {"gone": f"the query service at {self._path} is not running; tell an admin"}
        except (OSError, ValueError) as error:
            raise UnreachableError(f"the query service at {self._path} gave no answer ({error}); try again") from None
        if "result" in answer:
            return unpack_result(method, answer["result"])
        if "error" in answer:
            raise (InputError if answer["status"] == 2 else UnreachableError)(answer["error"])
        if self._fallback is None:
            raise UnreachableError(answer["gone"])
        return getattr(self._fallback(), method)(*[query] * (query is not None))

    def _exchange(self, request: bytes) -> bytes:
        connection, chunks = socket(AF_UNIX, SOCK_STREAM), []
        try:
            connection.connect(self._path)
            connection.settimeout(_ANSWER_SECONDS)
            try:
                connection.sendall(request)
                while chunk := connection.recv(2**20):
                    chunks.append(chunk)
            except (BrokenPipeError, ConnectionResetError):  # a refusal comes without the request being read
                chunks.append(b"" if chunks else connection.recv(2**16))
        finally:
            connection.close()
        return b"".join(chunks)
