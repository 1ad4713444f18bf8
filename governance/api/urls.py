from django.urls import path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.routers import SimpleRouter

from governance.api import (
    application,
    census,
    decisions,
    drops,
    grants,
    keys,
    leases,
    objects,
    ports,
    principals,
    programmes,
    records,
    retention,
    rollout,
    sql,
    storage,
    tenants,
    tokens,
    uploads,
)

router = SimpleRouter(trailing_slash=False, use_regex_path=False)
router.register("objects", objects.Objects, "object")
router.register("uploads", uploads.Uploads, "upload")
router.register("sql", sql.Sql, "sql")
router.register("queries", sql.Queries, "query")
router.register("equivalences", sql.Equivalences, "equivalence")
router.register("drops", drops.Drops, "drop")
router.register("leases", leases.Leases, "lease")
router.register("censuses", census.Censuses, "census")
router.register("findings", census.Findings, "finding")
router.register("retention-runs", retention.RetentionRuns, "retention-run")
router.register("storage", storage.Storage, "storage")
router.register("storage-history", storage.StorageHistory, "storage-history")
router.register("keys", keys.Keys, "key")
router.register("decisions", decisions.Decisions, "decision")
router.register("phases", rollout.Phases, "phase")
router.register("retirement", rollout.Retirement, "retirement")
router.register("ports", ports.Ports, "port")
router.register("routing", application.Routing, "routing")
router.register("observations", application.Observations, "observation")
router.register("programmes", programmes.Programmes, "programme")
router.register("ratchet-reports", programmes.RatchetReports, "ratchet-report")
router.register("tenants", tenants.Tenants, "tenant")
router.register("principals", principals.Principals, "principal")
router.register("grants", grants.Grants, "grant")
router.register("tokens", tokens.Tokens, "token")
router.register("access-events", records.AccessEvents, "access-event")
router.register("audit", records.AuditRecords, "audit")

app_name = "api"
urlpatterns = [
    *router.urls,
    path("schema", SpectacularAPIView.as_view(), name="schema"),
    path("docs", SpectacularSwaggerSplitView.as_view(url_name="api:schema"), name="docs"),
]
