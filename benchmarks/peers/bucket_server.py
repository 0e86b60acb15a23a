"""A MinIO on loopback, behind a relay that delays each request and counts the bytes of replies."""

import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil

from fastload._storage.store import Store

BUCKET = "bench"
_KEY, _SECRET = "dummy-key", "dummy-secret"


@dataclass(frozen=True)
class Server:
    """`store` reaches MinIO with no delay."""

    store: Store
    process_ids: list[int]
    sent: Any

    def upload(self, folder: Path) -> str:
        for file in folder.rglob("*"):
            if file.is_file():
                self.store.put(file.relative_to(folder.parent).as_posix(), file)
        return f"s3://{BUCKET}/{folder.name}"


def cpu_seconds(process_ids: list[int]) -> float:
    """With those of their children that have ended."""
    return sum(sum(psutil.Process(each).cpu_times()[:4]) for each in process_ids)


@contextmanager
def serving(folder: Path, delay: float) -> Iterator[Server]:
    """It also sets the environment, so that every client goes to the relay and nowhere else."""
    path = os.pathsep.join([str(Path(sys.prefix, "minio", "bin")), os.environ["PATH"]])
    if not (program := shutil.which("minio", path=path)):
        raise SystemExit("This benchmark needs MinIO: run scripts/install-minio.sh.")
    (folder / BUCKET).mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    settings |= {
        "MINIO_ROOT_USER": _KEY,
        "MINIO_ROOT_PASSWORD": _SECRET,
        "HOME": str(folder.parent),
    }
    command = [program, "server", folder, "--address", f"127.0.0.1:{port}", "--quiet"]
    command += ["--certs-dir", folder.parent / "certs"]
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        minio = stack.enter_context(subprocess.Popen(command, env=settings))
        stack.callback(minio.kill)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
        sent = context.Value("q", 0)
        relay = context.Process(target=_relay, args=(listener, port, delay, sent), daemon=True)
        relay.start()
        stack.callback(relay.kill)
        _point_clients_at(f"http://127.0.0.1:{listener.getsockname()[1]}")
        while not _is_ready(port):
            if minio.poll() is not None:
                raise SystemExit("MinIO did not start.")
            time.sleep(0.1)
        store = Store(f"s3://{BUCKET}", {"endpoint": f"http://127.0.0.1:{port}"})
        yield Server(store, [minio.pid, relay.pid or 0], sent)


def _point_clients_at(endpoint: str) -> None:
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        **dict.fromkeys(("AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"), endpoint),
        **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        **dict.fromkeys(("LITDATA_DISABLE_VERSION_CHECK", "HF_HUB_OFFLINE"), "1"),
        AWS_ACCESS_KEY_ID=_KEY,
        AWS_SECRET_ACCESS_KEY=_SECRET,
        AWS_EC2_METADATA_DISABLED="true",
    )


def _is_ready(port: int) -> bool:
    with suppress(OSError):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False


def _relay(listener: socket.socket, port: int, delay: float, sent: Any) -> None:
    def copy(source: socket.socket, target: socket.socket, is_request: bool) -> None:
        buffer = memoryview(bytearray(1 << 16 if is_request else 1 << 20))
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with suppress(OSError):
            while count := source.recv_into(buffer):
                if is_request:  # One that reads has no body, and so comes in one piece.
                    time.sleep(delay)
                else:
                    with sent.get_lock():
                        sent.value += count
                target.sendall(buffer[:count])
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        threading.Thread(target=copy, args=(*ends, True)).start()
        threading.Thread(target=copy, args=(*reversed(ends), False)).start()
