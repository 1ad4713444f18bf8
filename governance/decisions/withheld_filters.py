"""Keeps a filter out of its decision's record, which is never changed or deleted.

The record holds a reference. The filter is stored encrypted, until no open decision refers to it.
"""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac
from sqlglot import Dialect, TokenType

from governance.decisions.bound_readers import is_bound
from governance.models import Clock, Decision, Principal, WithheldFilter
from governance.refusals import Invalid
from governance.vending import vault
from storage.messages import _

REDACTED = "[withheld]"
WRITE_AGAIN = _("A decision's record does not keep its filter. Write it again.")
# For a preview that no proposal follows.
UNUSED_KEPT_FOR = timedelta(hours=1)
# A shorter value is redacted only where it is a whole word.
DISTINCTIVE_LENGTH = 5
# In place of the digest, for the filter of a bound proposer.
APART = ""

_LITERALS = (TokenType.STRING, TokenType.NUMBER)
_REFERENCE = re.compile(r"withheld:([0-9a-f]{32})")


def is_reference(text: str) -> bool:
    return _id_in(text) is not None


def refuse_reference(params: Mapping[str, Any]) -> None:
    """A new proposal gives its filter in full. Otherwise it would show its proposer another's."""
    if _id_in(params.get("filter")):
        raise Invalid(WRITE_AGAIN, field="params.filter")


def withhold(text: str) -> str:
    """Stores a filter, where the worker sees it at once, and returns the reference to it."""
    filters = WithheldFilter.objects.using("journal")
    digest = salted_hmac("carbon.withheld-filters", text, algorithm="sha256").hexdigest()
    kept = filters.filter(digest=digest).order_by("id").first()
    if not (kept and filters.filter(id=kept.id).update(used_at=Clock())):
        kept = filters.create(digest=digest, ciphertext=vault.encrypt_text(text))
    return f"withheld:{kept.id.hex}"


def set_apart(params: Mapping[str, Any]) -> dict[str, Any]:
    """Gives a bound proposer's filter its own reference. A shared one would confirm a guess."""
    filters, shared = WithheldFilter.objects.using("journal"), _id_in(params.get("filter"))
    if shared is None:
        return dict(params)
    own = filters.create(digest=APART, ciphertext=filters.get(id=shared).ciphertext)
    _unneeded().using("journal").filter(id=shared).delete()
    return {**params, "filter": f"withheld:{own.id.hex}"}


def reveal(params: Mapping[str, Any]) -> str | None:
    """Returns the filter that the params refer to, unless it has been forgotten."""
    filter_id = _id_in(params.get("filter"))
    kept = filter_id and WithheldFilter.objects.filter(id=filter_id).first()
    return vault.decrypt_text(kept.ciphertext) if kept else None


def shown_to(reader: Principal, decision: Decision) -> str | None:
    """Returns an open decision's filter for its proposer or an owner, who may get no values."""
    is_party = reader.is_owner or reader == decision.proposer
    where = reveal(decision.params) if is_party and decision.state in Decision.OPEN else None
    if where and _is_kept_from(reader, decision):
        return " ".join(
            REDACTED if token.token_type in _LITERALS else where[token.start : token.end + 1]
            for token in Dialect().tokenize(where)
        )
    return where


def redact(text: str, decision: Decision, *, author: Principal) -> str:
    """Removes the values of the withheld filter from what somebody wrote about its decision.

    Not if those are kept from the author, who would see which of their guesses was removed.
    """
    where = None if _is_kept_from(author, decision) else reveal(decision.params)
    pattern = values_pattern(where or "")
    return re.sub(pattern, REDACTED, text, flags=re.IGNORECASE) if pattern else text


def _is_kept_from(reader: Principal, decision: Decision) -> bool:
    """A bound proposer took no value from the table, and an approver needs to see theirs."""
    if reader == decision.proposer or not is_bound(reader, decision):
        return False
    filter_id = _id_in(decision.params.get("filter"))
    return not (filter_id and WithheldFilter.objects.filter(id=filter_id, digest=APART).exists())


def values_pattern(where: str) -> str:
    """A regular expression, for Python or PostgreSQL, that finds the filter's literals."""
    values = {token.text for token in Dialect().tokenize(where) if token.token_type in _LITERALS}
    values |= {value.replace("'", "''") for value in values}
    return "|".join(
        re.escape(value)
        if len(value) >= DISTINCTIVE_LENGTH
        else rf"(?<!\w){re.escape(value)}(?!\w)"
        for value in sorted(filter(str.strip, values), key=len, reverse=True)
    )


def forget(ended: Decision) -> None:
    if filter_id := _id_in(ended.params.get("filter")):
        _unneeded().filter(id=filter_id).delete()


def forget_unused() -> None:
    _unneeded().filter(used_at__lt=timezone.now() - UNUSED_KEPT_FOR).delete()


def _unneeded() -> QuerySet[WithheldFilter]:
    references = Decision.objects.filter(state__in=Decision.OPEN).values_list("params__filter")
    return WithheldFilter.objects.exclude(id__in=filter(None, (_id_in(r) for (r,) in references)))


def _id_in(reference: object) -> UUID | None:
    match = _REFERENCE.fullmatch(reference) if isinstance(reference, str) else None
    return UUID(match[1]) if match else None
