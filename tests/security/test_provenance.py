from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.models import Dataset, Privilege, Provenance
from tests.admin.factories import client_of, url


def test_provenance_names_no_source_of_another_tenant_nor_one_that_is_hidden(estate):
    own, derived = estate.create("own"), estate.create("derived")
    foreign = estate.create("of_the_west", workspace="west", actor=estate.west_app)
    # As an application might have written it: the gate would refuse.
    written = Provenance("join", (own.id, foreign.id), (own.id, foreign.id))
    Dataset.objects.filter(id=derived.id).update(metadata=written.as_metadata())
    narrow = create_principal("narrow", "service", actor=estate.owner)
    grant(narrow, [Privilege.DESCRIBE], derived, actor=estate.owner)

    for reader, named in [(estate.viewer, [own]), (estate.app, [own]), (narrow, [])]:
        api, ids = estate.api(reader), [str(each.id) for each in named]
        one, listed = api.get(f"/objects/{derived.id}"), api.get("/objects", name="derived")
        for shown in (one.json(), *listed.json()["results"]):
            assert shown["provenance"] == {"producer": "join", "sources": ids, "upstream": ids}

    page = client_of(estate.viewer).get(url("dataset", derived)).text
    assert str(own.id) in page
    assert "1 source is gone, or is not in this tenant" in page
    assert not [each for each in (str(foreign.id), foreign.name) if each in page]
