from itertools import combinations
from uuid import uuid4

from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import given, settings
from hypothesis import strategies as st

from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.datasets import lineage_diagram
from governance.datasets.dependents import dependents
from governance.datasets.lineage import MAX_NODES
from governance.models import Dataset, Privilege, ProjectFile
from tests.support.estate import refusal


def make(estate, name, *sources, **options):
    made = {"producer": "join", "sources": tuple(s.id for s in sources)} if sources else {}
    return estate.create(name, storage_backend="postgres", **made | options)


def provenance(*ids):
    """As another application would write it."""
    return {"provenance": {"producer": "app", "sourceDatasetIds": [str(i).upper() for i in ids]}}


def lineage(api, dataset, **query):
    return api.get(f"/objects/{dataset.id}/lineage", **query).json()


def levels(answer):
    return {node["name"]: node["level"] for node in answer["nodes"]}


def test_lineage_goes_both_ways_to_the_depth_and_a_drop_lists_dependents(estate):
    old, file = make(estate, "old"), make(estate, "file", producer="upload")
    joined = make(estate, "joined", old, file)
    report = make(estate, "report", joined)
    view = estate.create("view", kind="view", shape=None, view_definition="select * from report")
    api = estate.api()

    both = lineage(api, joined)
    assert levels(both) == {"file": -1, "old": -1, "joined": 0, "report": 1, "view": 2}
    assert [node["producer"] for node in both["nodes"][:2]] == ["upload", None]
    pairs = [(old, joined), (file, joined), (joined, report), (report, view)]
    assert both["edges"] == [{"source": str(a.id), "target": str(b.id)} for a, b in pairs]
    near = lineage(api, joined, direction="downstream", depth=1)
    assert (levels(near), near["downstream"]["deeper"]) == ({"joined": 0, "report": 1}, True)
    for query in ({"depth": 11}, {"depth": 0}, {"direction": "up"}):
        assert refusal(api.get(f"/objects/{joined.id}/lineage", **query)) == (400, "invalid")

    dropped = api.client.delete(f"/api/v1/objects/{joined.id}").json()
    assert [node["name"] for node in dropped["dependents"]] == ["report", "view"]
    after = lineage(api, report, direction="upstream")["nodes"]
    assert [node["name"] for node in after if node["dropped"]] == ["joined"]
    assert [node.dataset for node in dependents(old, actor=estate.app).nodes] == [
        report,
        view,
    ]


def test_what_other_applications_wrote_is_followed_safely(estate):
    a, b, stale, odd = (make(estate, name) for name in ("a", "b", "stale", "odd"))
    Dataset.objects.filter(id=a.id).update(metadata=provenance(b.id, a.id, uuid4()))
    ProjectFile.objects.filter(id__in=[b.file_id, stale.file_id]).update(metadata=provenance(a.id))
    Dataset.objects.filter(id=stale.id).update(metadata=provenance())
    Dataset.objects.filter(id=odd.id).update(metadata=provenance(a.id, "no id"))

    answer = lineage(estate.api(), a, depth=10)

    assert (levels(answer), len(answer["edges"]), answer["missing"]) == ({"b": -1, "a": 0}, 3, 1)
    assert levels(lineage(estate.api(), a, direction="downstream")) == {"a": 0, "b": 1}


def test_hidden_objects_are_counted_and_other_tenants_are_not_even_that(estate):
    secret = make(estate, "secret")
    mine = make(estate, "mine", secret)
    theirs = make(estate, "theirs", mine)
    foreign = make(estate, "foreign", workspace="west", actor=estate.west_app)
    Dataset.objects.filter(id=mine.id).update(metadata=provenance(secret.id, foreign.id))
    Dataset.objects.filter(id=foreign.id).update(metadata=provenance(mine.id))
    reader = create_principal("reader", "service", actor=estate.owner)
    grant(reader, [Privilege.MANAGE], mine, actor=estate.owner)
    api = estate.api(reader)

    answer = lineage(api, mine)
    assert (levels(answer), answer["edges"], answer["missing"]) == ({"mine": 0}, [], 0)
    assert (answer["upstream"]["hidden"], answer["downstream"]["hidden"]) == (1, 1)
    assert refusal(api.get(f"/objects/{theirs.id}/lineage")) == (404, "not-found")
    assert list(levels(lineage(estate.api(estate.owner), mine))) == ["secret", "mine", "theirs"]
    dropped = api.client.delete(f"/api/v1/objects/{mine.id}").json()
    assert dropped == {"dependents": [], "hidden": 1, "truncated": False}


def test_queries_do_not_grow_with_the_width_and_a_wide_level_is_cut(estate):
    root, api = make(estate, "root"), estate.api()

    def grow(count):
        Dataset.objects.bulk_create(
            Dataset(project=root.project, schema=root.schema, name=uuid4().hex, metadata=made)
            for made in [provenance(root.id)] * count
        )
        with CaptureQueriesContext(connection) as queries:
            answer = lineage(api, root)
        return len(queries), len(answer["nodes"]), answer["downstream"]["truncated"]

    lineage(api, root)  # A token's first use is recorded.
    few, *_ = grow(1)
    assert grow(MAX_NODES - 1) == (few, MAX_NODES + 1, False)
    assert grow(1)[1:] == (MAX_NODES + 1, True)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), unique=True))
def test_any_graph_is_drawn_with_every_arrow_and_no_box_on_another(edges):
    drawn = lineage_diagram.draw(range(7), edges)
    assert len(drawn.arrows) == len(edges)
    for x, y in drawn.corners.values():
        assert 0 <= x <= drawn.width - lineage_diagram.WIDTH
        assert 0 <= y <= drawn.height - lineage_diagram.HEIGHT
    for (x, y), (other_x, other_y) in combinations(drawn.corners.values(), 2):
        assert abs(x - other_x) > lineage_diagram.WIDTH or abs(y - other_y) > lineage_diagram.HEIGHT
