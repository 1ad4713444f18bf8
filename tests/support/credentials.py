"""Using what was vended against the real store."""

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from governance.models import AccessEvent, Privilege
from storage.objects.locations import split

READ, WRITE = Privilege.TABLE_READ_DATA, Privilege.TABLE_WRITE_DATA

_session = boto3.Session()


class Holder:
    """Someone with nothing but a credential, in the form that the API gives it."""

    def __init__(self, credential):
        self.s3 = _session.client(
            "s3",
            endpoint_url=credential["endpoint"],
            region_name=credential["region"],
            aws_access_key_id=credential["access_key_id"],
            aws_secret_access_key=credential["secret_access_key"],
            aws_session_token=credential["session_token"],
            config=Config(proxies={}),
        )

    def can(self, location):
        """What the store lets it do to an object that exists."""
        bucket, key = split(location)
        folder = key.rpartition("/")[0] + "/"
        tries = {
            "read": lambda: self.s3.get_object(Bucket=bucket, Key=key)["Body"].read(),
            "list": lambda: self.s3.list_objects_v2(Bucket=bucket, Prefix=folder),
            "write": lambda: self.s3.put_object(Bucket=bucket, Key=f"{key}.new", Body=b"new"),
            "delete": lambda: self.s3.delete_object(Bucket=bucket, Key=f"{key}.new"),
        }
        return {name for name, attempt in tries.items() if allowed(attempt)}


def allowed(attempt):
    try:
        attempt()
    except ClientError as error:
        if error.response["Error"]["Code"] != "AccessDenied":
            raise
        return False
    return True


def events(*fields):
    """Oldest first. With no fields: the action, and `granted` or the refusal's code."""
    recorded = AccessEvent.objects.order_by("at")
    if fields:
        return list(recorded.values_list(*fields))
    return [(event.action, event.detail.get("code", event.outcome)) for event in recorded]
