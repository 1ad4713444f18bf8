from django.urls import include, path

from carbon import health, metrics
from governance.console import sign_on

urlpatterns = [
    path("healthz", health.healthz),
    path("readyz", health.readyz),
    path("metrics", metrics.metrics),
    path("api/v1/", include("governance.api.urls")),
    path("oidc/start", sign_on.start, name="sign-on"),
    path("oidc/callback", sign_on.finish, name="signed-on"),
    path("", include("governance.console.urls")),
]
