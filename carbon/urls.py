from django.urls import include, path

from carbon import health

urlpatterns = [
    path("healthz", health.healthz),
    path("readyz", health.readyz),
    path("api/v1/", include("governance.api.urls")),
    path("", include("governance.console.urls")),
]
