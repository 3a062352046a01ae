"""Stores blobs in an S3 bucket, through an application's boto3 client or one of our own."""

import contextlib
import io
from collections.abc import Generator, Iterator
from typing import IO, TYPE_CHECKING, cast

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from sandbin._errors import SettingError, StoreError
from sandbin.store.blobs import PIECE_BYTES

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


class _NotGiven(StoreError):
    """The object is missing or forbidden. S3 says which only if we may list the bucket."""


class _KeptOpen(io.RawIOBase):
    """Wraps a file to keep it open, because boto3 closes the files that it uploads."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source = source

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._source.read(size)


class S3Blobs:
    def __init__(self, url: str, client: object = None) -> None:
        if client is not None and (
            not hasattr(client, "list_objects_v2") or hasattr(client, "__aenter__")
        ):
            kind = type(client).__name__
            raise SettingError(f's3_client is a {kind}; it must be a blocking boto3.client("s3")')
        self._url = url
        self._bucket, _, prefix = url.partition("://")[2].strip("/").partition("/")
        self._prefix = prefix and f"{prefix}/"
        config = Config(
            connect_timeout=10,
            retries={"mode": "standard"},
            max_pool_connections=32,
            signature_version="s3v4",  # presigned URLs use an older version by default
        )
        with self._errors():
            self._client = cast("S3Client", client or boto3.Session().client("s3", config=config))
            self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError, Boto3Error, ValueError) as error:
            code = error.response["Error"]["Code"] if isinstance(error, ClientError) else None
            kind = _NotGiven if code in ("NoSuchKey", "AccessDenied") else StoreError
            raise kind(f"the blob store {self._url} failed: {error}") from None

    def size(self, key: str) -> int | None:
        name = self._prefix + key
        with self._errors():
            found = self._client.list_objects_v2(Bucket=self._bucket, Prefix=name, MaxKeys=1)
        return next((o["Size"] for o in found.get("Contents", ()) if o["Key"] == name), None)

    def put(self, key: str, source: IO[bytes]) -> None:
        with self._errors():
            kept = cast(IO[bytes], _KeptOpen(source))
            self._client.upload_fileobj(kept, self._bucket, self._prefix + key)

    def pieces(self, key: str) -> Generator[bytes, None, None]:
        try:
            with self._errors():
                body = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)["Body"]
                with contextlib.closing(body):
                    yield from body.iter_chunks(PIECE_BYTES)
        except _NotGiven:
            if self.size(key) is not None:
                raise

    def delete(self, key: str) -> None:
        with self._errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def url(self, key: str, seconds: int) -> str | None:
        # Force a download: a guest chose the bytes, so a browser must not render them as a page.
        wanted = {"Key": self._prefix + key, "ResponseContentDisposition": "attachment"}
        with self._errors():
            return self._client.generate_presigned_url(
                "get_object", {"Bucket": self._bucket, **wanted}, seconds
            )
