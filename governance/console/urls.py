from django.urls import URLPattern, include, path

from governance.console.frame import View, behind_login
from governance.console.pages import (
    access_events,
    births,
    censuses,
    comparison,
    datasets,
    decisions,
    drift,
    engines,
    findings,
    grants,
    lineage,
    overview,
    phases,
    ports,
    principals,
    programmes,
    proposals,
    routes,
    tenants,
    tokens,
    uploads,
)
from governance.console.records import register_records
from governance.console.site import site


def page(route: str, view: View, name: str) -> URLPattern:
    return path(route, behind_login(view), name=name)


PAGES = [
    page("", overview.show, "overview"),
    page("phases/", phases.index, "phases"),
    page("phases/<slug:phase>/guards/", phases.guards, "phase-guards"),
    page("phases/retirement/", phases.retirement, "retirement"),
    page("ports/", ports.index, "ports"),
    page("ports/<uuid:port>/", ports.show, "port"),
    page("ports/<uuid:port>/replay/", ports.replay, "replay"),
    page("exposure/", routes.matrix, "exposure"),
    page("programmes/", programmes.show, "programmes"),
    page("decisions/", decisions.index, "decisions"),
    page("decisions/new/", proposals.kinds, "kinds"),
    page("decisions/new/<slug:kind>/", proposals.propose, "propose"),
    page("decisions/new/<slug:kind>/preview/", proposals.preview, "preview"),
    page("decisions/<uuid:decision>/", decisions.show, "decision"),
    page("decisions/<uuid:decision>/live/", decisions.live, "decision-live"),
    page("decisions/<uuid:decision>/approve/", decisions.approve, "approve"),
    page("decisions/<uuid:decision>/reject/", decisions.reject, "reject"),
    page("decisions/<uuid:decision>/cancel/", decisions.cancel, "cancel"),
    page("decisions/<uuid:decision>/comment/", decisions.comment, "comment"),
    page("decisions/<uuid:decision>/undo/", proposals.undo, "undo"),
    page("findings/", findings.index, "findings"),
    page("findings/<uuid:finding>/", findings.show, "finding"),
    page("findings/<uuid:finding>/accept/", findings.accept, "accept"),
    page("findings/<uuid:finding>/withdraw/", findings.withdraw, "withdraw"),
    page("drift/", drift.show, "drift"),
    page("censuses/", censuses.index, "censuses"),
    page("censuses/run/", censuses.run, "run-census"),
    page("censuses/progress/", censuses.progress, "census-progress"),
    page("censuses/<uuid:census>/", censuses.show, "census"),
    page("datasets/", datasets.index, "datasets"),
    page("datasets/new/", births.create, "new-dataset"),
    page("datasets/upload/", uploads.create, "upload"),
    page("datasets/dropped/", lineage.drops, "drops"),
    page("datasets/<uuid:dataset>/drop/", lineage.drop, "drop"),
    page("datasets/<uuid:dataset>/undrop/", lineage.undrop, "undrop"),
    page("datasets/<uuid:dataset>/", datasets.show, "dataset"),
    page("datasets/<uuid:dataset>/<slug:section>/", datasets.show, "dataset-section"),
    page("comparisons/<uuid:dataset>/", comparison.show, "comparison"),
    page("routes/<uuid:dataset>/", routes.why, "why"),
    page("snippets/<uuid:dataset>/", engines.connect, "connect"),
    page("access-events/", access_events.index, "access-events"),
    page("tenants/", tenants.index, "tenants"),
    page("tenants/new/", tenants.create, "new-tenant"),
    page("tenants/<uuid:tenant>/", tenants.show, "tenant"),
    page("tenants/<uuid:tenant>/new-catalog/", tenants.add_catalog, "new-catalog"),
    page("tenants/<uuid:tenant>/new-schema/", tenants.add_schema, "new-schema"),
    page("principals/", principals.index, "principals"),
    page("principals/new/", principals.create, "new-principal"),
    page("principals/<uuid:principal>/", principals.show, "principal"),
    page("principals/<uuid:principal>/change/", principals.change, "change-principal"),
    page("principals/<uuid:principal>/password/", principals.password, "password"),
    page("grants/", grants.index, "grants"),
    page("grants/new/", grants.create, "new-grant"),
    page("grants/<uuid:grant>/revoke/", grants.revoke, "revoke-grant"),
    page("tokens/", tokens.index, "tokens"),
    page("tokens/new/", tokens.issue, "new-token"),
    page("tokens/<uuid:token>/revoke/", tokens.revoke, "revoke-token"),
]

register_records()

urlpatterns = [path("", include((PAGES, "console"))), path("", site.urls)]
