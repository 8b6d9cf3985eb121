"""S3 through s3fs, waiting out an outage and explaining a refusal."""

from __future__ import annotations

import asyncio
import atexit
import math
import os
import random
import time
from contextlib import suppress
from typing import Any

from botocore import exceptions as boto
from fsspec.asyn import sync_wrapper
from s3fs import S3FileSystem

from sft_dask.errors import InputError, PathError, StorageError

PATIENCE_VARIABLE, PATIENCE_SECONDS = "SFT_DASK_S3_RETRY_SECONDS", 120.0
FIRST_CONTACT_SECONDS = 10.0
"""A server that has never answered is more likely misnamed than restarting."""
LONGEST_PAUSE = 4.0
_NO_CREDENTIALS = (boto.NoCredentialsError, boto.PartialCredentialsError, boto.CredentialRetrievalError)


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
    def _prepare_config_kwargs(self) -> dict[str, Any]:
        return {"retries": {"total_max_attempts": 1}, **super()._prepare_config_kwargs()}

    async def set_session(self, *more: Any, **options: Any) -> Any:
        is_new = self._s3 is None
        client = await super().set_session(*more, **options)
        if is_new and self.asynchronous:  # s3fs leaves Zarr's sessions open, and aiohttp complains at exit
            atexit.register(_close, client, asyncio.get_running_loop())
        return client

    async def _info(self, path: str, *more: Any, **options: Any) -> dict[str, Any]:
        info = await super()._info(path, *more, **options)
        if info["type"] == "directory" and await self._is_emptied(path):
            raise FileNotFoundError(path)
        return info

    async def _isdir(self, path: str) -> bool:
        return await super()._isdir(path) and not await self._is_emptied(path)

    isdir = sync_wrapper(_isdir)  # s3fs binds this name to its own coroutine

    async def _is_emptied(self, folder: str) -> bool:
        """Some servers, such as SeaweedFS, list a folder for a while after its last object has gone."""
        bucket, key, _ = self.split_path(folder)
        if not key:
            return False
        request = {"Bucket": bucket, "Prefix": f"{key.rstrip('/')}/", "MaxKeys": 1, **self.req_kw}
        while not (page := await self._call_s3("list_objects_v2", **request)).get("Contents"):
            if not page.get("IsTruncated"):
                return True
            request["ContinuationToken"] = page["NextContinuationToken"]
        return False

    async def _call_s3(self, method: str, *more: Any, **request: Any) -> Any:
        url = f"s3://{request.get('Bucket', '')}/{request.get('Key') or request.get('Prefix') or ''}"
        pause, began = 0.2, time.monotonic()
        while True:
            try:
                answer = await super()._call_s3(method, *more, **request)
            except (PermissionError, *_NO_CREDENTIALS) as error:
                # The server's own reply can quote the key's id, so it stays out of logs and tracebacks.
                raise AccessDenied(_refusal(url, method, error)) from None
            except Exception as error:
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
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"{PATIENCE_VARIABLE} must be a number of seconds, not {text!r}")


def _reply(error: BaseException) -> dict[str, Any]:
    """s3fs raises an OSError whose cause holds the server's reply."""
    return getattr(error.__cause__, "response", None) or {}


def _can_pass(error: Exception) -> bool:
    if reply := _reply(error):
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return status in (408, 429, 500, 502, 503, 504) or reply["Error"].get("Code") == "RequestTimeout"
    passing = (boto.ConnectionError, boto.HTTPClientError, ConnectionError, TimeoutError)
    return isinstance(error, passing) and not isinstance(error, boto.SSLError)


def _refusal(url: str, method: str, error: Exception) -> str:
    remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, for every process"
    if isinstance(error, _NO_CREDENTIALS):
        return f"there are no credentials for {url}: {remedy}. For public data, set FSSPEC_S3_ANON=true"
    verb = "read" if method.startswith(("get", "head", "list")) else "write"
    code = _reply(error).get("Error", {}).get("Code", "403")
    return f"access to {url} is denied ({code}). Use credentials that may {verb} it: {remedy}"
