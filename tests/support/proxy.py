"""An HTTP proxy on loopback that counts, delays and spoils a server's replies."""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Seen(NamedTuple):
    method: str
    path: str
    range: str | None
    sent: int  # Bytes of the reply's body.


@dataclass
class Fault:
    kind: str | int
    match: str
    method: str | None
    times: float
    after: int
    hits: int = 0


class Proxy:
    """Stands before the server on `port`. Use it in a `with`.

    `delay` is the seconds added to each request, and `seen` lists those that reached the server.
    """

    def __init__(self, port, delay=0.0):
        self.upstream, self.delay = port, delay
        self.seen, self.faults, self.gates, self.connections = [], [], [], set()
        self.closed, self._lock = threading.Event(), threading.Lock()
        self.port, self._server = 0, None
        self.come_back()
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closed.set()
        for _, gate in self.gates:
            gate.set()
        self.go_away()

    def fail(self, kind, match="", *, times=float("inf"), after=0, method=None):
        """Spoil the requests whose path holds `match`, but for the first `after` of them.

        `kind` is a status to answer with, or one of these:
        "stall" never answers, and "drop" closes the connection unanswered;
        "cut" closes it, and "stall-body" stops, halfway through the body;
        "corrupt" inverts the body's middle byte;
        "no-range" ignores Range, and "no-etag" leaves out the ETag.
        """
        self.faults.append(fault := Fault(kind, match, method, times, after))
        return fault

    def hold(self, match=""):
        """Keep the requests whose path holds `match` waiting, until the returned event is set."""
        self.gates.append((match, gate := threading.Event()))
        return gate

    def sent(self, match=""):
        """The bytes of all replies to GETs whose path holds `match`."""
        return sum(each.sent for each in self.seen if each.method == "GET" and match in each.path)

    def go_away(self):
        """Refuse new connections, and break the open ones."""
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def come_back(self):
        self._server = server = _Server(("127.0.0.1", self.port), _Handler)
        server.proxy, self.port = self, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

    def faults_for(self, method, path):
        kinds = []
        with self._lock:
            for fault in self.faults:
                if fault.match in path and fault.method in (None, method):
                    if fault.after:
                        fault.after -= 1
                    elif fault.hits < fault.times:
                        fault.hits += 1
                        kinds.append(fault.kind)
        return kinds


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        """Clients that are killed, or that give up, break their connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.proxy = self.server.proxy
        self.upstream = HTTPConnection("127.0.0.1", self.proxy.upstream)
        self.proxy.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.proxy.connections.discard(self.connection)
            self.upstream.close()

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kinds = self.proxy.faults_for(self.command, self.path)
        time.sleep(self.proxy.delay)
        for match, gate in self.proxy.gates:
            if match in self.path:
                gate.wait()
        if "stall" in kinds:
            self.proxy.closed.wait()
        if "stall" in kinds or "drop" in kinds:
            self.close_connection = True
            return
        if statuses := [kind for kind in kinds if isinstance(kind, int)]:
            self.answer(statuses[0], [("Content-Length", "0")])
            return
        if "no-range" in kinds:
            del self.headers["Range"]
        self.upstream.request(self.command, self.path, body or None, dict(self.headers))
        reply = self.upstream.getresponse()
        data = reply.read()
        dropped = {"transfer-encoding", "connection", "etag" if "no-etag" in kinds else ""}
        headers = [pair for pair in reply.getheaders() if pair[0].lower() not in dropped]
        if reply.getheader("Content-Length") is None:
            headers.append(("Content-Length", str(len(data))))
        middle = len(data) // 2
        if "corrupt" in kinds and data:
            data = data[:middle] + bytes([data[middle] ^ 0xFF]) + data[middle + 1 :]
        if "cut" in kinds or "stall-body" in kinds:
            data, self.close_connection = data[:middle], True
        self.proxy.seen.append(Seen(self.command, self.path, self.headers["Range"], len(data)))
        self.answer(reply.status, headers)
        self.wfile.write(data)
        if "stall-body" in kinds:
            self.proxy.closed.wait()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
