"""Messages from workers to the training process.

Each worker has a socket of its own and no lock is shared, so one that dies halfway through a
message blocks nobody. Sending never waits for the reader.
"""

import pickle
import selectors
import socket
import struct
import threading
from collections import deque
from queue import SimpleQueue
from typing import Any

from fastload._platform import interrupts
from fastload._platform.processes import socket_pair

_LENGTH = struct.Struct("<Q")
_READ_BYTES = 1 << 18


class Sender:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._socket.setblocking(False)
        self._backlog: SimpleQueue[memoryview] | None = None
        self._queued = self._sent = 0

    def send(self, message: Any) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        rest = memoryview(_LENGTH.pack(len(body)) + body)
        if self._sent == self._queued:
            rest = self._send_some(rest)
        if rest:
            if self._backlog is None:
                self._backlog = SimpleQueue()
                threading.Thread(target=self._drain, args=[self._backlog], daemon=True).start()
            self._queued += 1
            self._backlog.put(rest)

    def _send_some(self, data: memoryview) -> memoryview:
        try:
            return data[self._socket.send(data) :]
        except BlockingIOError:
            return data
        except ConnectionError:  # The reader has gone, and the worker loop is about to notice.
            return data[:0]

    def _drain(self, backlog: SimpleQueue[memoryview]) -> None:
        selector = selectors.DefaultSelector()
        selector.register(self._socket, selectors.EVENT_WRITE)
        while True:
            rest = backlog.get()
            while rest := self._send_some(rest):
                selector.select()
            self._sent += 1


class Receiver:
    """Gives (sender, message) pairs. The message is None when a sender has gone."""

    def __init__(self) -> None:
        # Not epoll, whose registrations a forked child would share, and could undo.
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._sockets: list[socket.socket] = []
        self._ready: deque[tuple[int, Any]] = deque()
        self._scratch = memoryview(bytearray(_READ_BYTES))

    def connect(self, sender: int) -> socket.socket:
        """The socket for a new sender to write to."""
        ours, theirs = socket_pair()
        self._sockets.append(ours)
        self._selector.register(ours, selectors.EVENT_READ, (sender, bytearray()))
        return theirs

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        """None if no whole message has come, which may be before the timeout."""
        if not self._ready:
            with interrupts.allowed:
                readable = self._selector.select(timeout)
            for key, _ in readable:
                self._read(key.fileobj, *key.data)
        return self._ready.popleft() if self._ready else None

    def close(self) -> None:
        self._selector.close()
        for each in self._sockets:
            each.close()

    def _read(self, connection: Any, sender: int, pending: bytearray) -> None:
        try:
            count = connection.recv_into(self._scratch)
        except ConnectionError:
            count = 0
        if not count:
            self._selector.unregister(connection)
            self._ready.append((sender, None))
        pending += self._scratch[:count]
        while len(pending) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(pending)[0]
            if len(pending) < end:
                break
            self._ready.append((sender, pickle.loads(pending[_LENGTH.size : end])))
            del pending[:end]
