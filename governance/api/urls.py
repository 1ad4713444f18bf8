from django.urls import path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.routers import SimpleRouter

from governance.api import (
    audit,
    census,
    credentials,
    decisions,
    grants,
    objects,
    principals,
    programmes,
    retention,
    rollout,
    routing,
    sql,
    tenants,
    uploads,
)

router = SimpleRouter(trailing_slash=False, use_regex_path=False)
router.register("objects", objects.Objects, "object")
router.register("uploads", uploads.Uploads, "upload")
router.register("sql", sql.Sql, "sql")
router.register("queries", sql.Queries, "query")
router.register("equivalences", sql.Equivalences, "equivalence")
router.register("drops", objects.Drops, "drop")
router.register("leases", credentials.Leases, "lease")
router.register("censuses", census.Censuses, "census")
router.register("findings", census.Findings, "finding")
router.register("retention-runs", retention.RetentionRuns, "retention-run")
router.register("storage", census.Storage, "storage")
router.register("storage-history", census.StorageHistory, "storage-history")
router.register("keys", census.Keys, "key")
router.register("decisions", decisions.Decisions, "decision")
router.register("phases", rollout.Phases, "phase")
router.register("retirement", rollout.Retirement, "retirement")
router.register("ports", rollout.Ports, "port")
router.register("routing", routing.Routing, "routing")
router.register("observations", routing.Observations, "observation")
router.register("programmes", programmes.Programmes, "programme")
router.register("ratchet-reports", programmes.RatchetReports, "ratchet-report")
router.register("tenants", tenants.Tenants, "tenant")
router.register("principals", principals.Principals, "principal")
router.register("grants", grants.Grants, "grant")
router.register("tokens", principals.Tokens, "token")
router.register("access-events", audit.AccessEvents, "access-event")
router.register("audit", audit.AuditRecords, "audit")

app_name = "api"
urlpatterns = [
    *router.urls,
    path("schema", SpectacularAPIView.as_view(), name="schema"),
    path("docs", SpectacularSwaggerSplitView.as_view(url_name="api:schema"), name="docs"),
]
