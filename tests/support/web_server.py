"""A plain web server on loopback. For reading, it can pass for GCS or Azure."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@contextmanager
def serving(folder, prefix="", *, etags=False, ranges=True, tls=None):
    """The server has an `address`, and notes each request's `credentials`: its login and query."""
    server = _Server(("127.0.0.1", 0), _Handler)
    server.folder, server.prefix, server.etags, server.ranges = folder, prefix, etags, ranges
    server.address, server.credentials = f"127.0.0.1:{server.server_port}", []
    server.status = None
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        """A client may close the connection once it has seen the headers."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        server.credentials.append((self.headers["Authorization"], query))
        file = server.folder / unquote(path).removeprefix(server.prefix).lstrip("/")
        if server.status or not file.is_file():
            return self.send_error(server.status or 404, explain=self.path)
        data = whole = file.read_bytes()
        span = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        self.send_response(206 if span else 200)
        if span:
            data = whole[(start := int(span[1])) : int(span[2]) + 1]
            self.send_header("Content-Range", f"bytes {start}-{start + len(data) - 1}/{len(whole)}")
        if server.etags:
            self.send_header("ETag", f'"{len(whole)}"')
            self.send_header("Last-Modified", self.date_time_string(file.stat().st_mtime))
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
