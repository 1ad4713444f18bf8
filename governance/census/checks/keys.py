"""Checks on the storage keys that services have reported."""

from collections.abc import Iterator
from itertools import groupby

from governance.census.check import CheckResult, Subject, check
from governance.census.planes import Planes
from governance.models import ReportedKey, Severity
from storage.messages import _


@check(
    "shared-key",
    Severity.HIGH,
    title=_("Key shared by services"),
    meaning=_("Services hold one key, so the store cannot tell them apart or shut out only one."),
    remedy=_("Give each its own key or a vended credential, then run carbon keys report for each."),
    needs_mapping=False,
)
def shared_key(planes: Planes) -> Iterator[CheckResult]:
    reports = ReportedKey.objects.order_by("fingerprint", "service")
    for fingerprint, holders in groupby(reports, lambda key: key.fingerprint):
        if len(services := [key.service for key in holders]) > 1:
            summary = _("{n} services hold the key {fingerprint}.")
            yield CheckResult(
                Subject(fingerprint, ", ".join(services)),
                summary.format(n=len(services), fingerprint=fingerprint),
                index={"fingerprint": fingerprint, "services": services},
            )


@check(
    "dead-key",
    Severity.MEDIUM,
    title=_("Key that no longer works"),
    meaning=_("A service holds a key that the store no longer accepts."),
    remedy=_("Replace the key and run carbon keys report, or withdraw a retired service's report."),
    needs_mapping=False,
)
def dead_key(planes: Planes) -> Iterator[CheckResult]:
    for key in ReportedKey.objects.filter(works=False):
        yield _key_result(key, _("The store refused its key."))


@check(
    "static-key",
    Severity.MEDIUM,
    title=_("Key to the whole bucket"),
    meaning=_("A service holds a working key to the whole bucket, so it can reach every tenant."),
    remedy=_("Have it ask Carbon for credentials, take its key away, and withdraw its report."),
    needs_mapping=False,
)
def static_key(planes: Planes) -> Iterator[CheckResult]:
    for key in ReportedKey.objects.filter(works=True, scope=ReportedKey.Scope.BUCKET):
        yield _key_result(key, _("Its key opens the whole bucket."))


def _key_result(key: ReportedKey, summary: str) -> CheckResult:
    index = {"fingerprint": key.fingerprint, "reported_at": key.reported_at}
    bucket = {"works": key.works, "scope": key.scope}
    return CheckResult(Subject(key.service, key.service), summary, index=index, bucket=bucket)
