"""The certificates of a cluster: the user's own, or a key made for one run."""

import os
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Security

from sft_dask.errors import InputError, PathError
from sft_dask.io.stores.locations import absolute_url

TLS_SETTINGS = ("tls_ca_file", "tls_cert", "tls_key")
TLS_FLAGS = "--tls-ca-file, --tls-cert and --tls-key"


def _retried(operation: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **more: Any) -> Any:
        try:
            return operation(*arguments, **more)
        except ConnectionError:
            with suppress(ssl.SSLError):  # Python empties OpenSSL's queue when it raises this
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
            return operation(*arguments, **more)

    return call


class _IsolatedSocket(ssl.SSLSocket):
    """A write to a dead peer leaves its error in OpenSSL's queue, where it fails the next healthy socket.

    That is python/cpython#148594, with newer builds. One lost worker would cut the other connections.
    """

    read, send = _retried(ssl.SSLSocket.read), _retried(ssl.SSLSocket.send)
    do_handshake = _retried(ssl.SSLSocket.do_handshake)


class IsolatingSecurity(Security):
    """Dask's `Security`, with sockets whose failures stay their own."""

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _isolated(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _isolated(super().get_listen_args(role))


def _isolated(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _IsolatedSocket
    return arguments


def given_security(settings: Mapping[str, Any]) -> Any:
    """Return the `Security` that uses the settings' files in every role, or None if they name none."""
    files = {name: absolute_url(settings[name]) for name in TLS_SETTINGS if name in settings}
    if not files:
        return None
    if "tls_ca_file" not in files or "tls_cert" not in files:
        raise InputError(f"TLS needs {TLS_FLAGS}")
    for name, path in files.items():
        if not os.access(path, os.R_OK):
            raise PathError(f"--{name.replace('_', '-')}: cannot read {path}")
    roles = {
        f"tls_{role}_{part}": files.get(f"tls_{part}")
        for role in ("client", "scheduler", "worker")
        for part in ("cert", "key")
    }
    security = IsolatingSecurity(require_encryption=True, tls_ca_file=files["tls_ca_file"], **roles)
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise InputError(
            f"{TLS_FLAGS} must be PEM files, and the key the certificate's own: {error}"
        ) from error
    return security


def temporary_security(folder: str) -> Any:
    """Make a key and its self-signed certificate, in a folder that only its owner may open."""
    made, file = Security.temporary(), Path(folder, "key.pem")
    file.touch(0o600)
    file.write_text(made.tls_worker_cert + made.tls_worker_key)
    return given_security(dict.fromkeys(TLS_SETTINGS, file))
