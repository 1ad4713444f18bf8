from django.db.models import Count

from governance.census.checks import CHECKS
from governance.models import Census, Finding
from tests.support.planes import minio, s3

FOUND = {
    "substrate-divergence": 15,
    "exposed-pair": 45,
    "stranded-rows": 1,
    "leftover-rows": 1,
    "stuck-sync": 1,
    "missing-identity": 1,
    "prefix-drift": 4,
    "ungranted-warehouse": 4,
    "unregistered-warehouse": 4,
    "misplaced-table": 14,
    "unlinked-table": 62,
    "undeclared-layout": 105,
    "undeclared-retention": 155,
    "orphan-object": 4,
    "unrecoverable-drop": 6,
    "shared-key": 1,
    "dead-key": 1,
    "static-key": 2,
}


def test_it_finds_the_planted_faults_and_no_other(demo):
    assert Census.objects.get().counts == dict.fromkeys(CHECKS, 0) | FOUND
    opened = Finding.objects.filter(state="open").values_list("kind").annotate(Count("id"))
    assert dict(opened) == FOUND


def test_each_single_fault_is_found_on_its_own_dataset(demo):
    for kind, dataset in {
        "stranded-rows": demo.fighter_jets,
        "leftover-rows": demo.leftover,
        "stuck-sync": demo.stuck,
        "missing-identity": demo.no_identity,
    }.items():
        assert Finding.objects.get(kind=kind).dataset == dataset
    assert "14 equal, 4 different, 2 absent" in Finding.objects.get(kind="stranded-rows").summary


def test_it_measures_the_substrates_and_the_latent_pairs(demo):
    figures = Census.objects.get().figures
    assert figures["datasets_by_substrate"] == {"postgres": 112, "supabase_storage": 11}
    assert (figures["natives"], figures["mirrors"], figures["latent_pairs"]) == (15, 97, 75)


def test_every_level_adds_up_to_an_independent_listing(demo):
    pages = s3().get_paginator("list_objects_v2").paginate(Bucket=minio.bucket)
    sizes = {item["Key"]: item["Size"] for page in pages for item in page["Contents"]}
    rows = demo.api("viewer").get("/storage", page_size=1000).json()["results"]

    def total(level, name=None):
        chosen = [row for row in rows if row["level"] == level and name in (None, row["name"])]
        return sum(r["total_objects"] for r in chosen), sum(r["total_bytes"] for r in chosen)

    everything = len(sizes), sum(sizes.values())
    assert total("bucket") == total("prefix") == total("tenant") == everything
    shared = [size for key, size in sizes.items() if key.startswith("warehouse/")]
    assert total("prefix", "warehouse/") == (len(shared), sum(shared))
    assert total("table") == (everything[0] - 4, everything[1] - 9)
    [bucket] = [row for row in rows if row["level"] == "bucket"]
    parquet = [size for key, size in sizes.items() if key.endswith(".parquet")]
    assert (bucket["data_objects"], bucket["data_bytes"]) == (len(parquet), sum(parquet))
    assert (bucket["tables"], bucket["snapshots"]) == (188, 1)
    tenants = {row["name"]: row["tables"] for row in rows if row["level"] == "tenant"}
    assert (tenants["aerodata"], tenants["borealis"], tenants["no tenant"]) == (115, 11, 62)
