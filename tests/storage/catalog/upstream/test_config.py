from uuid import uuid4

import pytest

from storage.catalog.config import Login, catalogs_in
from storage.errors import BadRequest

REST = {"CARBON_CATALOG_URL": "http://127.0.0.1:1", "CARBON_CATALOG_WAREHOUSES": "a=one/"}


def test_the_settings_choose_the_catalogs():
    own = uuid4()
    more = {"CARBON_CATALOG_WAREHOUSES": f"a=one/, b=two/@{own}", "CARBON_CATALOG_TOKEN": "hush"}
    upstream, other = catalogs_in(REST | more | {"CARBON_OTHER_CATALOG": "builtin"})

    assert (upstream.kind, upstream.login, other) == ("rest", Login(token="hush"), None)
    assert upstream.warehouses[0] == catalogs_in(REST)[0].warehouses[0]
    assert (upstream.warehouses[1].id, "hush" in repr(upstream)) == (own, False)
    assert catalogs_in({}) == (None,)


@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("", "glue", "one of builtin, rest, lakekeeper"),
        ("_URL", "http://me:hush@127.0.0.1:1", "hold no password"),
        ("_WAREHOUSES", "", "cannot list warehouses"),
        ("_WAREHOUSES", "a=one/,b=one/two/", "overlap"),
        ("_WAREHOUSES", "a=one", "key prefix"),
        ("_CREDENTIAL", "hush", "id:secret"),
        ("_TOKEN", "hush\nhush", "one line"),
        ("_SECONDS", "0", "time-out"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(name, value, says):
    with pytest.raises(BadRequest, match=f"{says}.*CARBON_CATALOG settings") as refused:
        catalogs_in(REST | {f"CARBON_CATALOG{name}": value})
    assert "hush" not in str(refused.value)


def test_the_other_catalog_must_be_another():
    with pytest.raises(BadRequest, match="same catalog"):
        catalogs_in({"CARBON_OTHER_CATALOG": "builtin"})
