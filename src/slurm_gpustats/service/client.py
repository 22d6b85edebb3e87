"""A DataSource that asks the query service."""

import json
import socket
import warnings
from collections.abc import Callable
from typing import Any

from slurm_gpustats.codec import encode
from slurm_gpustats.errors import InputError, UnreachableError
from slurm_gpustats.model import queries
from slurm_gpustats.model.actions import Action
from slurm_gpustats.model.card_summary import CardReport
from slurm_gpustats.model.filters import Filter
from slurm_gpustats.model.privacy import PrivateError
from slurm_gpustats.model.queue import DemandQuery, DemandRow
from slurm_gpustats.model.runs import RecordedRun, RunRow
from slurm_gpustats.service.protocol import LARGEST_REQUEST_BYTES, protocol_version, unpack_result

_ANSWER_SECONDS = 120.0


class ServiceClient:
    def __init__(
        self, path: str, fallback: Callable[[], queries.DataSource] | None, warn: Callable[[str], None] = warnings.warn
    ) -> None:
        """`fallback` opens the source to use instead if the service is gone or is of another release."""
        self._path, self._fallback, self._warn = path, fallback, warn

    def about(self) -> queries.About:
        about: queries.About = self._ask("about", None)
        return about

    def runs(self, query: queries.RunQuery) -> list[RecordedRun]:
        return list(self._ask("runs", query))

    def rows(self, query: queries.RowQuery) -> list[RunRow]:
        return list(self._ask("rows", query))

    def job_ids(self, query: Filter) -> list[int | None]:
        return list(self._ask("job_ids", query))

    def sync_state(self, query: queries.SyncQuery) -> queries.SyncState | None:
        state: queries.SyncState | None = self._ask("sync_state", query)
        return state

    def merged_into(self, query: list[str]) -> dict[str, str]:
        return dict(self._ask("merged_into", query))

    def usage(self, query: queries.UsageQuery) -> list[queries.UsageRow]:
        return list(self._ask("usage", query))

    def losses(self, query: queries.LossQuery) -> list[queries.LossRow]:
        return list(self._ask("losses", query))

    def cards(self, query: Filter) -> CardReport:
        return CardReport(*self._ask("cards", query))

    def faults(self, query: Filter) -> list[queries.GpuFault]:
        return list(self._ask("faults", query))

    def loads(self, query: Filter) -> list[queries.GpuLoad]:
        return list(self._ask("loads", query))

    def demand(self, query: DemandQuery) -> list[DemandRow]:
        return list(self._ask("demand", query))

    def actions(self, query: Filter) -> list[Action]:
        return list(self._ask("actions", query))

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
        if answer.get("warning"):
            self._warn(answer["warning"])
        if "result" in answer:
            return unpack_result(method, answer["result"])
        if answer.get("private"):
            raise PrivateError(answer["error"])
        if "error" in answer:
            raise (InputError if answer["status"] == 2 else UnreachableError)(answer["error"])
        if self._fallback is None:
            raise UnreachableError(answer["gone"])
        ask_database = getattr(self._fallback(), method)
        return ask_database() if query is None else ask_database(query)

    def _exchange(self, request: bytes) -> bytes:
        chunks = []
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self._path)
            connection.settimeout(_ANSWER_SECONDS)
            try:
                connection.sendall(request)
                while chunk := connection.recv(2**20):
                    chunks.append(chunk)
            except (BrokenPipeError, ConnectionResetError):  # the service may refuse before it reads the request
                chunks.append(b"" if chunks else connection.recv(2**16))
        return b"".join(chunks)
