import pytest

from tests.security.issuer import AUDIENCE, CLIENT, Issuer


@pytest.fixture
def issuer(estate, settings):
    with Issuer() as issuer:
        settings.OIDC_ISSUER, settings.OIDC_AUDIENCE = issuer.url, AUDIENCE
        settings.OIDC_RP_CLIENT_ID, settings.OIDC_RP_CLIENT_SECRET = CLIENT, "secret"
        settings.OIDC_ROLES = {"platform": "operator", "staff": "viewer", "admins": "owner"}
        settings.OIDC_GROUPS = {"east-analysts": "analysts"}
        yield issuer
