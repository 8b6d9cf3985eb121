"""S3 through s3fs, waiting out an outage and explaining a refusal."""

import asyncio
import atexit
import io
import math
import os
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any

from botocore import exceptions as boto
from s3fs import S3FileSystem
from s3fs.core import S3_RETRYABLE_ERRORS
from s3fs.errors import translate_boto_error

from sft_dask.errors import InputError, PathError, StorageError

PATIENCE_VARIABLE, PATIENCE_SECONDS = "SFT_DASK_S3_RETRY_SECONDS", 120.0
FIRST_CONTACT_SECONDS = 10.0
"""A server that has never answered is more likely misnamed than restarting."""
LONGEST_PAUSE = 4.0
_REMEDY = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, for every process"
_NO_CREDENTIALS = (boto.NoCredentialsError, boto.PartialCredentialsError, boto.CredentialRetrievalError)
_PASSING = (*S3_RETRYABLE_ERRORS, boto.ConnectionError, boto.IncompleteReadError, ConnectionError)


class AccessDenied(PathError, PermissionError):
    """The store refused this process's credentials, or there are none."""


class _Outage:
    """One clock for all requests, so that they do not each wait the whole time in turn."""

    def __init__(self) -> None:
        self.answered, self.began, self.latest = False, 0.0, -math.inf

    def end(self) -> None:
        self.answered, self.latest = True, -math.inf

    def is_too_long(self) -> bool:
        now, patience = time.monotonic(), _patience()
        if now - self.latest > max(patience, PATIENCE_SECONDS):
            self.began = now
        self.latest = now
        return now - self.began >= (patience if self.answered else min(patience, FIRST_CONTACT_SECONDS))


_outage = _Outage()


class PatientS3(S3FileSystem):
    """s3fs takes the client for each request from `get_s3`. The tests fail if it ever stops."""

    def __init__(self, **options: Any) -> None:
        config = {"retries": {"total_max_attempts": 1}} | (options.pop("config_kwargs", None) or {})
        super().__init__(config_kwargs=config, use_listings_cache=False, **options)
        self._closed_at_exit: set[Any] = set()

    async def get_s3(self, bucket: str | None = None) -> Any:
        client = await super().get_s3(bucket)
        if self.asynchronous and client not in self._closed_at_exit:
            # s3fs leaves Zarr's sessions open, and aiohttp complains at exit.
            self._closed_at_exit.add(client)
            atexit.register(_close, client, asyncio.get_running_loop())
        return _PatientClient(client)

    def remove_objects(self, names: Sequence[str]) -> None:
        """Delete exactly these. `rm` reads names as patterns, and drops the refusals within a 200 reply."""
        for start in range(0, len(names), 1000):
            buckets, keys, _ = zip(*map(self.split_path, names[start : start + 1000]), strict=True)
            wanted = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
            for fault in self.call_s3("delete_objects", Bucket=buckets[0], Delete=wanted).get("Errors", []):
                url, code = f"s3://{buckets[0]}/{fault['Key']}", fault.get("Code")
                if code == "AccessDenied":
                    raise AccessDenied(_denial(url, "delete", code))
                self.rm_file(url)  # alone, a passing fault is retried and any other is raised


class _PatientClient:
    def __init__(self, client: Any) -> None:
        self.client = client

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.client, name)
        is_request = name in self.client.meta.method_to_api_mapping
        return update_wrapper(partial(_patiently, found), found) if is_request else found


class _Body:
    """A reply's body that has already arrived."""

    def __init__(self, content: bytes) -> None:
        self.stream = io.BytesIO(content)
        self.close = self.stream.close

    async def read(self, size: int | None = None) -> bytes:
        return self.stream.read(size)


async def _patiently(method: Any, **request: Any) -> Any:
    # botocore's own retries count attempts, not the seconds of an outage, and end before a body is read.
    url = f"s3://{request.get('Bucket', '')}/{request.get('Key') or request.get('Prefix') or ''}"
    pause, began = 0.2, time.monotonic()
    while True:
        try:
            answer = await method(**request)
            if "Body" in answer:
                async with answer["Body"]:
                    answer["Body"] = _Body(await answer["Body"].read())
        except Exception as error:
            if isinstance(translate_boto_error(error), (PermissionError, *_NO_CREDENTIALS)):
                # The server's own reply can quote the key's id, so it stays out of logs and tracebacks.
                raise AccessDenied(_refusal(url, method.__name__, error)) from None
            if not _can_pass(error):
                if isinstance(error, boto.BotoCoreError):
                    raise StorageError(f"cannot use {url}: {error}") from error
                _outage.end()
                raise
            # The second clock stops a request that fails alone while others succeed.
            if _outage.is_too_long() or time.monotonic() - began > _patience():
                raise StorageError(
                    f"the S3 server keeps failing for {url}: {error}. Check that it is up and that "
                    f"AWS_ENDPOINT_URL names it. {PATIENCE_VARIABLE} sets how long an outage may last"
                ) from error
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, LONGEST_PAUSE)
        else:
            _outage.end()
            return answer


def _close(client: Any, loop: asyncio.AbstractEventLoop) -> None:
    if loop.is_running():
        with suppress(Exception):
            asyncio.run_coroutine_threadsafe(client.close(), loop).result(timeout=2)


def _patience() -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or PATIENCE_SECONDS
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise InputError(f"{PATIENCE_VARIABLE} must be a number of seconds, not {text!r}")


def _can_pass(error: Exception) -> bool:
    if isinstance(error, boto.ClientError):
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return (
            status in (408, 429, 500, 502, 503, 504)
            or error.response["Error"].get("Code") == "RequestTimeout"
        )
    return isinstance(error, _PASSING) and not isinstance(error, boto.SSLError)


def _refusal(url: str, method: str, error: Exception) -> str:
    if not isinstance(error, boto.ClientError):
        return f"there are no credentials for {url}: {_REMEDY}. For public data, set FSSPEC_S3_ANON=true"
    verbs = {"get": "read", "head": "read", "list": "read", "delete": "delete"}
    return _denial(url, verbs.get(method.split("_")[0], "write"), error.response["Error"].get("Code", "403"))


def _denial(url: str, verb: str, code: str) -> str:
    return f"access to {url} is denied ({code}). Use credentials that may {verb} it: {_REMEDY}"
