"""Turns `storage_options` and each service's usual variables into an obstore store."""

import os
from base64 import b64encode
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fastload._storage.errors import AccessDeniedError
from fastload._storage.urls import Url

RETRY_SECONDS = 60.0
CREDENTIALS = {
    "s3": "They come from storage_options, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, an AWS "
    "profile or the machine's role. For a public bucket, set AWS_SKIP_SIGNATURE=true.",
    "gcs": "They come from storage_options, GOOGLE_APPLICATION_CREDENTIALS, gcloud's login or the "
    "machine's account. For a public bucket, set GOOGLE_SKIP_SIGNATURE=true.",
    "azure": "They come from storage_options, AZURE_STORAGE_ACCOUNT_NAME and "
    "AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_CONNECTION_STRING or the machine's identity.",
    "http": "They come from the URL, or from storage_options={'headers': {...}}.",
}

# The names that fsspec and boto3 give to obstore's options.
_ALIASES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "anon": "skip_signature",
    "endpoint_url": "endpoint",
    "endpoint_url_s3": "endpoint",
    "region_name": "region",
    "profile_name": "profile",
}
_CONNECTION_STRING = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "BlobEndpoint": "endpoint",
    "SharedAccessSignature": "sas_key",
}
# The variables of Azure's own command line, which obstore knows by other names.
_AZURE_VARIABLES = {"AZURE_STORAGE_ACCOUNT": "account_name", "AZURE_STORAGE_KEY": "account_key"}
# With any of these, obstore finds credentials without asking the instance's metadata service.
_AWS_SOURCES = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_")
_AWS_ENDPOINTS = {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"}
_SECRET_WORDS = ("KEY", "SECRET", "TOKEN", "SAS", "CONNECTION_STRING")


def retry_seconds(options: Mapping[str, Any]) -> float:
    """For how long a failing request is tried again."""
    given = options.get("retry_seconds", os.environ.get("FASTLOAD_RETRY_SECONDS") or RETRY_SECONDS)
    try:
        if 0 < float(given) <= 86400:
            return float(given)
    except (TypeError, ValueError):
        pass
    raise ValueError("retry_seconds and FASTLOAD_RETRY_SECONDS take seconds, above 0, up to 86400.")


def open_store(url: Url, options: Mapping[str, Any], *, uploads: bool) -> Any:
    """obstore's store for the whole of the URL's bucket or server."""
    from obstore import store

    config = {**options.get("client_kwargs", {}), **options.get("config", {}), **options}
    config = {_ALIASES.get(key, key): value for key, value in config.items() if value is not None}
    for name in ("client_kwargs", "config", "retry_seconds"):
        config.pop(name, None)
    patience = timedelta(seconds=retry_seconds(options))
    backoff = {"init_backoff": patience / 1200, "max_backoff": patience / 20, "base": 2}
    retries = {"max_retries": 1000, "retry_timeout": patience, "backoff": backoff}
    client: dict[str, Any] = {"allow_http": url.scheme != "https", "timeout": 10 * patience}
    # No byte comes back while an upload is sent, so there silence is no sign of a stall.
    client |= {"timeout": 2 * patience} if uploads else {"read_timeout": patience / 4}
    headers = dict(config.pop("headers", {}))
    if url.login:
        login = unquote(url.login if ":" in url.login else url.login + ":")
        headers["Authorization"] = "Basic " + b64encode(login.encode()).decode()
    if url.service == "s3" and (authority := os.environ.get("AWS_CA_BUNDLE")):
        client["root_certificate"] = Path(authority).expanduser().read_bytes()
    if headers:
        client["default_headers"] = headers
    common: dict[str, Any] = {
        "client_options": client | config.pop("client_options", {}),
        "retry_config": retries | config.pop("retry_config", {}),
    }
    if url.service == "http":
        if config:
            raise ValueError(f"{url.scheme}:// takes no option {min(config)!r}")
        return store.HTTPStore(f"{url.scheme}://{url.host}/?{url.query}".rstrip("?"), **common)
    if url.service == "s3":
        config = _for_s3(url, config)
        if "endpoint" in config:  # Or AWS_ENDPOINT_URL_S3 would lead to another server.
            config["aws_endpoint_url_s3"] = config["endpoint"]
        return store.S3Store(url.host, **config, **common)
    if url.service == "gcs":
        if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
            emulator = emulator if "://" in emulator else f"http://{emulator}"
            config = {"base_url": emulator, "skip_signature": True} | config
        return store.GCSStore(url.host, **config, **common)
    return store.AzureStore.from_url(f"abfs://{url.host}", **_for_azure(url, config), **common)


def secrets_of(url: Url, options: Mapping[str, Any]) -> list[str]:
    """All that a message must not quote."""
    from_environment = (
        value
        for name, value in os.environ.items()
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_")) and any(w in name for w in _SECRET_WORDS)
    )
    found = [url.login, url.query, *from_environment, *_texts_in(options)]
    return [text for text in found if len(text) > 3]


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for each in value.values():
            yield from _texts_in(each)
    elif isinstance(value, str | bytes):
        yield os.fsdecode(value)


def _for_s3(url: Url, config: dict[str, Any]) -> dict[str, Any]:
    config = {key.lower().removeprefix("aws_"): value for key, value in config.items()}
    config = {_ALIASES.get(key, key): value for key, value in config.items()}
    environment, profile = os.environ, config.pop("profile", None)
    unsigned = config.get("skip_signature", environment.get("AWS_SKIP_SIGNATURE"))
    if str(unsigned).lower() in ("true", "1", "yes", "on") or "credential_provider" in config:
        return config
    if {"access_key_id", "secret_access_key"} <= config.keys() and (
        environment.keys() & {"AWS_SESSION_TOKEN", "AWS_TOKEN"}
    ):
        # obstore would send these keys with the environment's token, which belongs to others.
        keys = {name: config[name] for name in ("access_key_id", "secret_access_key")}
        keys |= {"token": config.get("token", config.get("session_token")), "expires_at": None}
        return config | {"credential_provider": keys.copy}
    if "access_key_id" in config or (profile is None and "AWS_ACCESS_KEY_ID" in environment):
        return config
    files = (
        environment.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        environment.get("AWS_CONFIG_FILE", "~/.aws/config"),
    )
    if (
        profile
        or "AWS_PROFILE" in environment
        or any(Path(f).expanduser().is_file() for f in files)
    ):
        # obstore reads no profiles, and leaves them to botocore.
        from botocore.session import Session
        from obstore.auth.boto3 import Boto3CredentialProvider

        session = Session(profile=profile)
        if session.get_credentials() is not None:
            stored = session.get_scoped_config()
            for name, key, variables in (
                ("region", "region", {"AWS_REGION", "AWS_DEFAULT_REGION"}),
                ("endpoint", "endpoint_url", _AWS_ENDPOINTS),
            ):
                if key in stored and not variables & environment.keys():
                    config.setdefault(name, stored[key])
            # botocore renews a key at least ten minutes before it expires.
            provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=9))
            return config | {"credential_provider": provider}
    has_source = any(name.startswith(_AWS_SOURCES) for name in environment) or any(
        key.startswith(("web_identity", "container_credentials")) for key in config
    )
    if not has_source and environment.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise AccessDeniedError(f"Cannot open {url}: there are no credentials. {CREDENTIALS['s3']}")
    return config


def _for_azure(url: Url, config: dict[str, Any]) -> dict[str, Any]:
    text = config.pop("connection_string", os.environ.get("AZURE_STORAGE_CONNECTION_STRING", ""))
    pairs = (pair.partition("=") for pair in text.split(";"))
    found = {_CONNECTION_STRING[key]: value for key, _, value in pairs if key in _CONNECTION_STRING}
    if not (found or config or url.query):
        found = {key: os.environ[n] for n, key in _AZURE_VARIABLES.items() if n in os.environ}
        if "@" in url.host:  # It names the account.
            found.pop("account_name", None)
    return found | ({"sas_key": url.query} if url.query else {}) | config
