"""Opens a node's cards, each in a thread of its own, since another job's GPU may never answer."""

import threading
from collections.abc import Callable

from slurm_gpustats.core.records import Card, Reason
from slurm_gpustats.gpu.device import Device, Driver, GpuError

NO_ANSWER = Reason("hung", "the driver did not answer")
Found = Device | Reason


class Survey:
    def __init__(self, driver: Driver, on_progress: Callable[[], None] = lambda: None) -> None:
        self._driver, self._on_progress = driver, on_progress
        self.failure: Reason | None = NO_ANSWER
        self.cards: list[Found] = []
        """In NVML's order."""
        self.driver_version: str | None = None
        self.done = threading.Event()
        threading.Thread(target=self._start, daemon=True).start()

    def devices(self) -> list[Device]:
        """What a job can be given: whole cards and slices."""
        return [device for card in self.cards if not isinstance(card, Reason) for device in card.slices or [card]]

    def inventory(self, cluster: str | None, node: str, moment: float) -> list[Card]:
        return [self._card(card, cluster, node, moment) for card in self.cards if not isinstance(card, Reason)]

    def _card(self, card: Device, cluster: str | None, node: str, moment: float) -> Card:
        it = card.identity
        slices = [
            ((each.identity.model or "").rpartition(" ")[2], each.identity.memory_bytes or 0) for each in card.slices
        ]
        return Card(
            it.uuid, node, cluster, it.minor, it.model, it.mode, it.memory_bytes, slices, self.driver_version, moment
        )

    def _start(self) -> None:
        try:
            count, self.driver_version = self._driver.start()
        except GpuError as error:
            self.failure = error.reason
        else:
            self.cards = [NO_ANSWER] * count
            self.failure = None
            threads = [threading.Thread(target=self._open, args=(index,), daemon=True) for index in range(count)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        self.done.set()
        self._on_progress()

    def _open(self, index: int) -> None:
        try:
            self.cards[index] = self._driver.card(index)
        except GpuError as error:
            self.cards[index] = error.reason
