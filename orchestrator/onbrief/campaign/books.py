"""What a campaign has asked for and paid, kept in its folder so that a second call pays no more.

campaign.jsonl is a log of entries, of which the last with each request id stands. An entry is
written before its run is created, so no run exists that the books do not know.
"""

import json
import os
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

LOG = "campaign.jsonl"


@dataclass(frozen=True)
class Entry:
    # A digest of the row's request, with its files, and which of several alike it is.
    key: str
    request_id: str
    # The most that it can cost, or what it did once it is settled. None if nothing bounds it.
    cost: float | None
    # Its share of the ceiling, if that is what limits it.
    share: float | None = None
    # As first sent, since a request id cannot be sent again with others.
    labels: dict[str, str] = field(default_factory=dict)
    run_id: str = ""
    is_settled: bool = False
    # By role.
    revisions: dict[str, str] = field(default_factory=dict)


class Books:
    def __init__(self, folder: Path) -> None:
        self.entries: dict[str, Entry] = {}
        self._path, self._lock = folder / LOG, threading.Lock()
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            # A line that was cut off by a crash was never acted on.
            with suppress(ValueError):
                entry = Entry(**json.loads(line))
                self.entries[entry.request_id] = entry

    @property
    def spent(self) -> float:
        """On every run that has ended, including those that later ones replaced."""
        return sum(entry.cost or 0 for entry in self.entries.values() if entry.is_settled)

    def write(self, entry: Entry, **changes: Any) -> Entry:
        entry = replace(entry, **changes)
        with self._lock, self._path.open("a", encoding="utf-8") as log:
            log.write(f"\n{json.dumps(asdict(entry))}")
            log.flush()
            os.fsync(log.fileno())
            self.entries[entry.request_id] = entry
        return entry
