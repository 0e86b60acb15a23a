"""The errors of object storage. Each names the URL, the cause and the fix, and no credential."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class StorageError(OSError):
    """A fault of the network, the server or the cache. It is never taken for a bad sample."""


class MissingObjectError(StorageError, FileNotFoundError):
    """The server has no such key or bucket."""


class ExistingObjectError(StorageError, FileExistsError):
    """An object that was to be new is there already."""


class AccessDeniedError(StorageError, PermissionError):
    """The server refused the credentials, or there are none."""


class RangeIgnoredError(StorageError):
    """The server answers a request for a range with the whole file."""


class PastEndError(StorageError):
    """The object ends before the range that was asked for."""


class FetchError(RuntimeError):
    """A StorageError, as a dataset raises it.

    It is no OSError, since timm and many a wrapper answer one of those with another sample.
    """


_URL = re.compile(r"https?://[^\s\"')]+")
_STATUS = re.compile(r"status code: (\d{3}[A-Za-z ]*)")
_CODE = re.compile(r"<Code>([A-Za-z]{1,64})</Code>")
# What the client's message may hold, and what that means.
_NETWORK_CAUSES = {
    "connectionrefused": "the connection was refused",
    "dns error": "the host's name was not found",
    "timedout": "the server did not answer in time",
    "timed out": "the server did not answer in time",
    "incompletebody": "the reply was cut short",
    "incompletemessage": "the server closed the connection",
    "connectionreset": "the server closed the connection",
}


@contextmanager
def as_fetch_error() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise FetchError(str(error)) from None


def storage_fault_in(error: BaseException | None) -> Exception | None:
    """The StorageError or FetchError that is, or that led to, `error`."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, StorageError | FetchError):
            return error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return None


def explained(
    error: BaseException, verb: str, url: str, *, credentials: str, secrets: Iterable[str]
) -> StorageError:
    """Our error for one of the client's, whose own text may quote keys and signed addresses.

    `credentials` says where this service's credentials come from.
    """
    text, kind = str(error), type(error).__name__
    status = found[1].strip() if (found := _STATUS.search(text)) else ""
    code = found[1] if (found := _CODE.search(text)) else ""
    answer = f"the server answered {status}" + (f" ({code})" if code else "")
    cannot = f"Cannot {verb} {url}"
    if isinstance(error, FileNotFoundError) or status.startswith("404"):
        what = "bucket" if code in ("NoSuchBucket", "ContainerNotFound") else "key"
        return MissingObjectError(
            f"{cannot}: there is no such {what}. Check the URL, and that all of the pack was "
            "uploaded."
        )
    if kind in ("AlreadyExistsError", "PreconditionError"):
        return ExistingObjectError(f"{cannot}: it exists already. Choose another URL.")
    if status.startswith(("401", "403")) or "Token" in code or "Authorization" in code:
        return AccessDeniedError(
            f"{cannot}: access was refused, as {answer}. Check that the credentials are right, "
            f"have not expired and may {verb} it. {credentials}"
        )
    if "RangeNotSupported" in text or "NotPartial" in text:
        return RangeIgnoredError(
            f"{cannot}: the server ignores Range requests. Use a server that honours them."
        )
    if status.startswith("416"):
        return PastEndError(f"{cannot}: it is cut short. Upload it again.")
    if "BareRedirect" in text:
        return StorageError(f"{cannot}: the bucket is in another region. Set AWS_REGION to it.")
    if "InvalidUri" in text:
        return StorageError(
            f"{cannot}: the endpoint is not a valid address. In storage_options, or a variable "
            "such as AWS_ENDPOINT_URL, it must begin with http:// or https:// and hold no space."
        )
    if "InvalidHeaderValue" in text:
        return AccessDeniedError(
            f"{cannot}: a credential or the region holds a line break or another control "
            f"character. Remove that. {credentials}"
        )
    if "InvalidCertificate" in text:
        return StorageError(
            f"{cannot}: the server's certificate is not trusted. Check the host's name, or name "
            "your own authority's certificate in SSL_CERT_FILE."
        )
    lower = text.lower()
    known = (cause for sign, cause in _NETWORK_CAUSES.items() if sign in lower)
    cause = answer if status else next(known, None) or without_secrets(text, secrets)
    if re.search(
        r"/latest/api/token|computeMetadata|/oauth2/|TokenRequest|credential provider", text
    ):
        return AccessDeniedError(f"{cannot}: no credentials could be had: {cause}. {credentials}")
    return StorageError(
        f"{cannot}: {cause}. Check the network, the endpoint's address and the server. To wait "
        "longer for them, raise FASTLOAD_RETRY_SECONDS."
    )


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """The first line of a library's message, less its addresses and the given secrets."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return _URL.sub("the server", text.partition("\n")[0])[:300].rstrip(". ")
