"""The sandbox's file system: the only files that DuckDB can open, served by the gateway."""

import socket
import sys
import threading
from datetime import UTC, datetime
from queue import SimpleQueue
from typing import Any

from fsspec import AbstractFileSystem

from governance.sql.duck import wire

PROTOCOL = "lent"


def path_of(part: int) -> str:
    return f"{PROTOCOL}://{part}"


class RemoteFileSystem(AbstractFileSystem):
    protocol = PROTOCOL
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []
        self.sockets: SimpleQueue[socket.socket] = SimpleQueue()

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": self.sizes[self._part(path)]}

    def glob(self, path: str, **options: Any) -> list[str]:
        return [path]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def open(self, path: str, mode: str = "rb", **options: Any) -> "_File":
        if mode != "rb":
            raise PermissionError("Lent files are read-only.")
        return _File(self, self._part(path))

    def fetch(self, part: int, offset: int, length: int) -> bytes:
        sock = self.sockets.get()
        try:
            wire.send(sock, wire.READ, wire.RANGE.pack(part, offset, length))
            return wire.receive(sock, largest=sys.maxsize)[1]
        finally:
            self.sockets.put(sock)

    def _part(self, path: str) -> int:
        return int(path.rpartition("/")[2])


class _File(threading.local):
    """An open file with a position for each thread, since DuckDB seeks and reads from many."""

    def __init__(self, files: RemoteFileSystem, part: int) -> None:
        self._files, self._part, self._position = files, part, 0

    def seek(self, position: int) -> None:
        self._position = position

    def tell(self) -> int:
        return self._position

    def read(self, length: int) -> bytes:
        data = self._files.fetch(self._part, self._position, length)
        self._position += len(data)
        return data

    def close(self) -> None:
        pass
