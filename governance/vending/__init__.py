"""Temporary access to one table's or volume's bytes: behind the belt, and on the record."""

from governance.vending.credentials import vend
from governance.vending.events import record_refusal
from governance.vending.privileges import data_privilege
from governance.vending.signing import sign
from governance.vending.targets import Target
from storage.credentials import Credential, SignedRequest, SignRequest

__all__ = [
    "Credential",
    "SignRequest",
    "SignedRequest",
    "Target",
    "data_privilege",
    "record_refusal",
    "sign",
    "vend",
]
