"""Messages between the gateway and a sandbox. Nothing that a sandbox sends is ever unpickled."""

import socket
import struct
from collections.abc import Callable

MAX_BYTES = 2**28
HEADER = struct.Struct("!cQ")
# A request for bytes: which part, from where, and how many.
RANGE = struct.Struct("!QQQ")

TASK, STARTED, SCHEMA, BATCH, END, FAULT, EXHAUSTED, READ, BYTES = (
    bytes([letter]) for letter in b"TPSBEFXRD"
)


class Oversized(Exception):
    pass


def send(sock: socket.socket, kind: bytes, body: bytes = b"") -> None:
    sock.sendall(HEADER.pack(kind, len(body)))
    if len(body):
        sock.sendall(body)


def receive(
    sock: socket.socket, waiting: Callable[[], None] = lambda: None, largest: int = MAX_BYTES
) -> tuple[bytes, bytes]:
    """Reads a message, and calls `waiting` at each timeout. Raises EOFError if the peer is gone."""
    kind, length = HEADER.unpack(_exactly(sock, HEADER.size, waiting))
    if length > largest:
        raise Oversized
    return kind, _exactly(sock, length, waiting)


def _exactly(sock: socket.socket, length: int, waiting: Callable[[], None]) -> bytes:
    pieces = []
    while length:
        try:
            piece = sock.recv(length, socket.MSG_WAITALL)
        except TimeoutError:
            waiting()
            continue
        if not piece:
            raise EOFError
        pieces.append(piece)
        length -= len(piece)
    return b"".join(pieces)
