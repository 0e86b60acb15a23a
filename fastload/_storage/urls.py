"""The URL of a folder in object storage, with its credentials kept apart from what is shown."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import TypeGuard
from urllib.parse import quote, unquote

SERVICES = {
    **dict.fromkeys(("s3", "s3a"), "s3"),
    **dict.fromkeys(("gs", "gcs"), "gcs"),
    **dict.fromkeys(("az", "azure", "abfs", "abfss"), "azure"),
    **dict.fromkeys(("http", "https"), "http"),
}

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/?]*)([^?]*)\??(.*)", re.DOTALL)
_HOSTS = {
    "http": re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d+)?"),
    "azure": re.compile(r"[\w$-]+(@[\w.-]+)?"),
}
_BUCKET = re.compile(r"[\w.-]+")


def is_url(path: object) -> TypeGuard[str]:
    """Whether it is a URL, of any scheme, and not a local path."""
    return isinstance(path, str) and _URL.match(path) is not None


def require_no_mangled_url(path: str | os.PathLike[str]) -> None:
    """`Path("s3://bucket")` drops one of the slashes."""
    found = re.match(rf"({'|'.join(SERVICES)}):[/\\]", os.fspath(path), re.IGNORECASE)
    if found and not os.path.exists(path):  # noqa: PTH110
        raise ValueError(f"Give the {found[1]}:// URL as a str with both slashes, not as a Path.")


@dataclass(frozen=True)
class Url:
    """`str()` and `repr()` give it without its user, password and query."""

    scheme: str
    host: str  # Or the bucket.
    parts: tuple[str, ...]
    login: str = field(default="", repr=False)
    query: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url":
        """Raises ValueError, which never quotes the text: a bad URL may hold a key anywhere."""
        found = _URL.fullmatch(text)
        if found is None or found[1].lower() not in SERVICES:
            scheme = f"{found[1]}:// URLs" if found else "this URL"
            raise ValueError(f"fastload cannot open {scheme}. Use s3://, gs://, az:// or https://.")
        scheme, host, path, query = found[1].lower(), found[2], found[3], found[4]
        service, login = SERVICES[scheme], ""
        if service == "http":
            login, _, host = host.rpartition("@")
            path, query = unquote(path.partition("#")[0]), query.partition("#")[0]
        if not _HOSTS.get(service, _BUCKET).fullmatch(host) or (query and service in ("s3", "gcs")):
            form = "host" if service == "http" else "bucket"
            raise ValueError(
                f"The URL is not of the form {scheme}://{form}/folder. Give credentials in the "
                "environment or in storage_options, not in the URL."
            )
        url = cls(scheme, host, tuple(filter(None, path.split("/"))), login, query)
        if {".", ".."} & set(url.parts) or not path.isprintable():
            raise ValueError(f"{str(url)!r} has `.`, `..` or a control character. Spell it out.")
        return url

    @property
    def service(self) -> str:
        """One of "s3", "gcs", "azure" and "http"."""
        return SERVICES[self.scheme]

    @property
    def key(self) -> str:
        """Its path within the bucket or server."""
        return "/".join(self.parts)

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else ""

    @property
    def parent(self) -> "Url":
        return replace(self, parts=self.parts[:-1])

    def __truediv__(self, name: str) -> "Url":
        return replace(self, parts=(*self.parts, *filter(None, name.split("/"))))

    def __str__(self) -> str:
        key = quote(self.key, errors="surrogateescape") if self.service == "http" else self.key
        return f"{self.scheme}://{self.host}/{key}".rstrip("/")
