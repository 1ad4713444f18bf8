"""Messages between the gateway and a sandbox. Nothing that a sandbox sends is ever unpickled."""

import socket
import struct
from collections.abc import Callable

LARGEST = 2**28
HEADER = struct.Struct("!cQ")
# A request for bytes: which part, from where, and how many.
RANGE = struct.Struct("!QQQ")

TASK, STARTED, SCHEMA, BATCH, END, FAULT, EXHAUSTED, READ, BYTES = (
    bytes([letter]) for letter in b"TPSBEFXRD"
)


class Oversized(Exception):
    pass


def send(line: socket.socket, kind: bytes, body: bytes = b"") -> None:
    line.sendall(HEADER.pack(kind, len(body)))
    if len(body):
        line.sendall(body)


def receive(
    line: socket.socket, waiting: Callable[[], None] = lambda: None, largest: int = LARGEST
) -> tuple[bytes, bytes]:
    """Calls `waiting` whenever the socket times out. Raises EOFError once the other end is gone."""
    kind, length = HEADER.unpack(_exactly(line, HEADER.size, waiting))
    if length > largest:
        raise Oversized
    return kind, _exactly(line, length, waiting)


def _exactly(line: socket.socket, length: int, waiting: Callable[[], None]) -> bytes:
    pieces = []
    while length:
        try:
            piece = line.recv(length, socket.MSG_WAITALL)
        except TimeoutError:
            waiting()
            continue
        if not piece:
            raise EOFError
        pieces.append(piece)
        length -= len(piece)
    return b"".join(pieces)
