"""A relay to a real server, which can be cut at a chosen message."""

import selectors
import socket
import threading
from contextlib import contextmanager, suppress

from carbon.local.ports import LOOPBACK


class TcpProxy:
    def __init__(self, server_port):
        self._server = (LOOPBACK, server_port)
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self._ends = selectors.DefaultSelector()
        self._ends.register(self._listener, selectors.EVENT_READ)
        self._relay = threading.Thread(target=self._carry)
        self._closing = self._refusing = self._lasting = self.was_cut = False
        self._left = None
        self._turn = threading.Lock()  # Or a block's last message could cut it after the block.
        self.on_outage = lambda: None

    def __enter__(self):
        self._relay.start()
        return self

    def __exit__(self, *error):
        self._closing = True
        self._relay.join()
        self._drop(self._connections())
        self._listener.close()
        self._ends.close()

    @contextmanager
    def cut_after(self, messages, *, lasting):
        """The next message, in either direction, is lost with every connection.

        New connections are refused until the block ends if the cut is `lasting`.
        """
        with self._turn:
            self.was_cut, self._lasting, self._left = False, lasting, messages
        try:
            yield
        finally:
            with self._turn:
                self._left, self._refusing = None, False

    def _carry(self):
        while not self._closing:
            for key, _ in self._ends.select(0.05):
                with self._turn:
                    if key.fileobj is self._listener:
                        self._accept()
                    elif key.fileobj.fileno() != -1:
                        self._pass_on(key.fileobj, key.data)

    def _accept(self):
        client, _ = self._listener.accept()
        if self._refusing:
            client.close()
            return
        server = socket.create_connection(self._server)
        for end, other in ((client, server), (server, client)):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._ends.register(end, selectors.EVENT_READ, other)

    def _pass_on(self, source, target):
        with suppress(ConnectionError):
            if message := source.recv(2**16):
                if self._is_due():
                    self._cut()
                else:
                    target.sendall(message)
                return
        self._drop([source, target])

    def _is_due(self):
        if (left := self._left) is not None:
            self._left = left - 1 if left else None
        return left == 0

    def _cut(self):
        self.was_cut, self._refusing = True, self._lasting
        if self._lasting:
            self.on_outage()
        self._drop(self._connections())

    def _connections(self):
        return [key.fileobj for key in self._ends.get_map().values() if key.data]

    def _drop(self, ends):
        for end in ends:
            self._ends.unregister(end)
            end.close()
