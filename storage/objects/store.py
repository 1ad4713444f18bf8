"""One bucket of an S3-compatible store."""

import logging
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from django.conf import settings
from obstore.store import S3Store

from storage import interlock
from storage.errors import BadRequest, NoSuchObject, StorageError, StoreRefused, StoreUnavailable
from storage.messages import _
from storage.objects import quick_client
from storage.objects.listing import OBJECTS, StoredObject, read_ahead, take_objects
from storage.objects.locations import parse, split

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

logger = logging.getLogger(__name__)

DELETE_BATCH = 1000  # the most that S3 takes in one request
LARGEST_COPY = 5 * 10**9  # and the most that it copies in one
COPY_PART = 256 * 2**20
MAX_PARTS = 10_000
COPY_SECONDS = 300  # a store may say nothing until it has copied
CONNECT_SECONDS, READ_SECONDS = 1, 10
SMALL_BODY = 2 * 2**20  # obstore counts the time to send a body against READ_SECONDS

NO_KEY = _(
    "AWS's default chain has no credentials for the object store: give this process a role, or set "
    "CARBON_S3_ACCESS_KEY_ID and CARBON_S3_SECRET_ACCESS_KEY"
)

_BAD_KEY = {"KeyTooLongError", "XMinioInvalidObjectName", "XMinioInvalidResourceName"}
_NO_RULES = {"NoSuchLifecycleConfiguration", "NotImplemented"}
_R2_JURISDICTION = re.compile(r"[^.]+\.([a-z]+)\.r2\.cloudflarestorage\.com")


@dataclass(frozen=True)
class LifecycleRule:
    """A lifecycle rule that deletes current objects by their age."""

    name: str
    prefix: str
    when: str


def _expiring(rules: Iterable[Mapping[str, Any]]) -> Iterator[LifecycleRule]:
    """Picks the rules that delete by age alone. Engines tag a file in order to have it deleted."""
    for rule in rules:
        chosen = rule.get("Filter", {})
        chosen = chosen.get("And", chosen)
        expiration = rule.get("Expiration", {})
        if rule["Status"] != "Enabled" or chosen.get("Tag") or chosen.get("Tags"):
            continue
        if "Days" in expiration:
            when = _("after {days} days").format(days=expiration["Days"])
        elif "Date" in expiration:
            when = _("from {date:%Y-%m-%d}").format(date=expiration["Date"])
        else:
            continue
        prefix = chosen.get("Prefix") or rule.get("Prefix", "")
        yield LifecycleRule(rule.get("ID", ""), prefix, when)


class ObjectStore:
    """Safe to share between threads, but not across a fork. An empty key means AWS's own chain."""

    def __init__(
        self, *, endpoint: str, region: str, bucket: str, access_key_id: str, secret_access_key: str
    ) -> None:
        self.bucket = bucket
        # Only R2 guarantees a jurisdiction, which is part of the host's name.
        host = _R2_JURISDICTION.fullmatch(urlsplit(endpoint).hostname or "")
        self.jurisdiction = host[1] if host else None
        properties = {
            "s3.region": region,  # without it PyArrow asks AWS where the bucket is
            "s3.access-key-id": access_key_id,
            "s3.secret-access-key": secret_access_key,
            "s3.endpoint": endpoint,
        }
        self._file_io_properties = {name: value for name, value in properties.items() if value}
        with _store_errors(_("connect to"), self.location("")):
            self._session = boto3.Session(
                access_key_id or None, secret_access_key or None, region_name=region or None
            )
        self._session_lock = threading.Lock()
        self._s3 = self._connect(read_timeout=READ_SECONDS)
        self._s3.meta.events.register("before-parse.s3.ListObjectsV2", take_objects)

    def location(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"

    def get(self, location: str) -> bytes:
        with _store_errors(_("read"), location):
            return self._s3.get_object(Bucket=self.bucket, Key=self._key(location))["Body"].read()

    def put(self, location: str, data: bytes) -> None:
        parse(location)
        key = self._key(location)
        interlock.before_write()
        with _store_errors(_("write"), location):
            if len(data) <= SMALL_BODY and not key.endswith("/") and self._quick:
                self._quick.put(key, data, use_multipart=False)
            else:
                self._s3.put_object(Bucket=self.bucket, Key=key, Body=data)

    def tail(self, location: str, length: int) -> bytes:
        with _store_errors(_("read"), location):
            key, last = self._key(location), f"bytes=-{length}"
            return self._s3.get_object(Bucket=self.bucket, Key=key, Range=last)["Body"].read()

    def copy(self, source: str, target: str, size: int) -> None:
        """Copies within the store, so that the bytes do not come here."""
        original = {"Bucket": self.bucket, "Key": self._key(source)}
        copy = {"Bucket": self.bucket, "Key": self._key(target)}
        with _store_errors(_("copy"), source):
            if size <= LARGEST_COPY:
                self._copier.copy_object(CopySource=original, **copy)
            else:
                self._copy_in_parts(original, copy)

    def exists(self, location: str) -> bool:
        try:
            with _store_errors(_("look for"), location):
                self._s3.head_object(Bucket=self.bucket, Key=self._key(location))
        except NoSuchObject:
            # An answer to HEAD has no body, so an absent bucket looks like an absent key.
            with _store_errors(_("look for"), location):
                self._s3.list_objects_v2(Bucket=self.bucket, Prefix=self._key(location), MaxKeys=1)
            return False
        return True

    def list(self, prefix_location: str) -> Iterator[StoredObject]:
        """Everything below a folder, in key order. The last `/` is optional."""
        folder = parse(prefix_location)
        self._check_bucket(folder.bucket)
        yield from self._listing(prefix_location, Prefix=folder.prefix)

    def between(self, after: str, until: str | None) -> Iterator[StoredObject]:
        """The keys past `after`, up to and including `until`, in order."""
        previous = after
        for stored in self._listing(self.location(""), until, StartAfter=after):
            if stored.key <= previous:
                raise StoreRefused(_("The object store does not list its keys in order"))
            if until is not None and stored.key > until:
                return
            previous = stored.key
            yield stored

    def expiries(self) -> tuple[LifecycleRule, ...]:
        with _store_errors(_("show the lifecycle rules of"), self.location("")):
            try:
                answer = self._s3.get_bucket_lifecycle_configuration(Bucket=self.bucket)
            except ClientError as error:
                if error.response.get("Error", {}).get("Code") in _NO_RULES:
                    return ()
                raise
        return tuple(_expiring(answer.get("Rules", ())))

    def region(self) -> str | None:
        """Where the store says that the bucket is: a hint, and no guarantee."""
        with _store_errors(_("locate"), self.location("")):
            return self._s3.get_bucket_location(Bucket=self.bucket).get("LocationConstraint")

    def delete(self, locations: Iterable[str]) -> None:
        """An object that is already gone is no error."""
        self._delete_keys(iter([self._key(location) for location in locations]))

    def delete_prefix(self, prefix_location: str) -> None:
        if not parse(prefix_location).segments:
            why = _("Refusing to delete the whole bucket {location}")
            raise BadRequest(why.format(location=prefix_location))
        self._delete_keys(stored.key for stored in self.list(prefix_location))

    def file_io_properties(self) -> dict[str, str]:
        """For PyIceberg's FileIO. They hold the bucket-wide key: never hand them out."""
        return dict(self._file_io_properties)

    def _connect(self, *, read_timeout: int) -> "S3Client":
        with _store_errors(_("connect to"), self.location("")), self._session_lock:
            if not self._session.get_credentials():
                raise StoreUnavailable(NO_KEY)
            client = self._session.client(
                "s3",
                endpoint_url=self._file_io_properties.get("s3.endpoint"),
                config=Config(
                    connect_timeout=CONNECT_SECONDS,
                    read_timeout=read_timeout,
                    retries={"mode": "standard", "total_max_attempts": 2},
                    max_pool_connections=32,
                    # R2 refuses the checksums that boto3 would otherwise add to every request.
                    request_checksum_calculation="when_required",
                    response_checksum_validation="when_required",
                ),
            )
        client.meta.events.register("before-call.s3", interlock.before_s3_call)
        return client

    @cached_property
    def _quick(self) -> S3Store | None:
        return quick_client.connect(
            self._session,
            self.bucket,
            self._s3.meta.endpoint_url,
            connect_seconds=CONNECT_SECONDS,
            read_seconds=READ_SECONDS,
        )

    @cached_property
    def _copier(self) -> Any:
        return self._connect(read_timeout=COPY_SECONDS)

    def _copy_in_parts(self, original: dict[str, str], copy: dict[str, str]) -> None:
        """Copies, then checks the ETag. boto3's copy has a condition per part, which R2 lacks."""
        s3 = self._copier
        before = s3.head_object(**original)
        size = before["ContentLength"]
        step = max(COPY_PART, -(-size // MAX_PARTS))
        kept = {name: before[name] for name in ("ContentType", "Metadata") if name in before}
        upload = copy | {"UploadId": s3.create_multipart_upload(**copy, **kept)["UploadId"]}
        try:
            parts = []
            for number, start in enumerate(range(0, size, step), 1):
                span = f"bytes={start}-{min(start + step, size) - 1}"
                copied = s3.upload_part_copy(
                    **upload, PartNumber=number, CopySource=original, CopySourceRange=span
                )
                parts.append({"PartNumber": number, "ETag": copied["CopyPartResult"]["ETag"]})
            if s3.head_object(**original)["ETag"] != before["ETag"]:
                why = _("{location} was overwritten while it was being copied")
                raise StoreUnavailable(why.format(location=self.location(original["Key"])))
            s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        except BaseException:
            with suppress(BotoCoreError, ClientError):  # The first failure is the one to report.
                s3.abort_multipart_upload(**upload)
            raise

    def _listing(
        self, location: str, until: str | None = None, **query: Any
    ) -> Iterator[StoredObject]:
        query |= {"Bucket": self.bucket, "EncodingType": "url"}

        def fetch(**more: Any) -> Any:
            with _store_errors(_("list"), location):
                return self._s3.list_objects_v2(**query, **more)

        def pages() -> Iterator[Sequence[StoredObject]]:
            page = fetch()
            yield page[OBJECTS]
            while page["IsTruncated"]:
                if until is not None and page[OBJECTS] and page[OBJECTS][-1].key >= until:
                    return
                page = fetch(ContinuationToken=page["NextContinuationToken"])
                yield page[OBJECTS]

        return chain.from_iterable(read_ahead(pages()))

    def _delete_keys(self, keys: Iterator[str]) -> None:
        while batch := tuple(islice(keys, DELETE_BATCH)):
            request: Any = {"Objects": [{"Key": key} for key in batch], "Quiet": True}
            with _store_errors(_("delete"), self.location(batch[0])):
                answer = self._s3.delete_objects(Bucket=self.bucket, Delete=request)
            # The request as a whole succeeds even when each of its keys fails.
            if failed := [e for e in answer.get("Errors", ()) if e["Code"] != "NoSuchKey"]:
                why = _(
                    "The object store did not delete {n} of {total} objects, such as {key}: {code}"
                )
                key, code = self.location(failed[0]["Key"]), failed[0]["Code"]
                raise StoreRefused(why.format(n=len(failed), total=len(batch), key=key, code=code))

    def _key(self, location: str) -> str:
        bucket, key = split(location)
        self._check_bucket(bucket)
        if not key:
            why = _("{location} names a bucket, not an object")
            raise BadRequest(why.format(location=location))
        return key

    def _check_bucket(self, bucket: str) -> None:
        if bucket != self.bucket:
            why = _("The bucket {bucket!r} is not this installation's, {own!r}")
            raise BadRequest(why.format(bucket=bucket, own=self.bucket))


def is_configured() -> bool:
    """Whether the settings give a whole key, or else name a bucket for AWS's default chain."""
    key = (settings.S3_ACCESS_KEY_ID, settings.S3_SECRET_ACCESS_KEY)
    return all(key) or (settings.S3_BUCKET_IS_NAMED and not any(key))


def open_store() -> ObjectStore:
    """The bucket that the settings name, with one client for each process."""
    if not is_configured():
        why = _(
            "No object store is configured: set CARBON_S3_BUCKET, and both or neither of "
            "CARBON_S3_ACCESS_KEY_ID and CARBON_S3_SECRET_ACCESS_KEY"
        )
        raise StoreUnavailable(why)
    return _shared_store(
        endpoint=settings.S3_ENDPOINT,
        region=settings.S3_REGION,
        bucket=settings.S3_BUCKET,
        access_key_id=settings.S3_ACCESS_KEY_ID,
        secret_access_key=settings.S3_SECRET_ACCESS_KEY,
    )


_shared_store = lru_cache(maxsize=4)(ObjectStore)
# A child that kept its parent's sockets would read its parent's answers.
os.register_at_fork(after_in_child=_shared_store.cache_clear)


def delete_quietly(locations: Sequence[str]) -> None:
    """Deletes unreferenced files. One that stays is harmless, so a failure is only logged."""
    try:
        if locations:
            open_store().delete(locations)
    except StorageError as error:
        logger.warning("Left %d unreferenced files behind: %s", len(locations), error)


@contextmanager
def _store_errors(verb: str, location: str) -> Iterator[None]:
    # Only the code is passed on: a store's own message may quote the key id or the signature.
    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        raise _refusal(status, code, verb, location) from None
    except (BotoCoreError, *quick_client.ERRORS) as error:
        if answer := quick_client.answer_in(error):
            raise _refusal(*answer, verb, location) from None
        why = _("The object store did not answer when asked to {verb} {location}: {cause}")
        cause = type(error).__name__
        raise StoreUnavailable(why.format(verb=verb, location=location, cause=cause)) from error


def _refusal(status: int, code: str, verb: str, location: str) -> StorageError:
    kind: type[StorageError]
    if code in ("NoSuchKey", "404"):
        kind, why = NoSuchObject, _("There is no object at {location}")
    elif code in _BAD_KEY:
        kind, why = BadRequest, _("The object store cannot {verb} {location}: {code}")
    elif status >= 500 or status in (408, 429):
        kind, why = StoreUnavailable, _("The object store failed to {verb} {location}: {code}")
    else:
        kind, why = StoreRefused, _("The object store refused to {verb} {location}: {code}")
    return kind(why.format(verb=verb, location=location, code=code))
