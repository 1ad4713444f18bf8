from django.db.models import Count

from governance.models import Census, Finding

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
}


def test_it_finds_the_planted_faults_and_no_other(demo):
    assert Census.objects.get().counts == FOUND | {"mirror-mismatch": 0}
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
