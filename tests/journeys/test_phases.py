"""The demo from P0 to P2 and back, with each refusal met on the way."""

import psycopg
from playwright.sync_api import expect

PHONE = {"width": 390, "height": 800}


def test_an_owner_takes_the_demo_to_p2_and_back(demo_stack, visit):
    operator, owner = visit(demo_stack, "operator"), visit(demo_stack, "owner")

    def sql(statement):
        with psycopg.connect(demo_stack.local["database_url"]) as database:
            return database.execute(statement).fetchall()

    def declared_iceberg():
        return len(sql("SELECT FROM datasets WHERE storage_backend = 'iceberg'"))

    # The operator sees what P1 would do before filing it. A viewer may not approve; an owner does.
    operator.follow("Phases").follow("Preview P1").sees("14 to stamp iceberg, 1 held")
    expect(operator.page.locator(".plan li", has_text="fighter_jets")).to_contain_text("hold")
    p1 = operator.propose("Stamping moves no row.")
    visit(demo_stack, "viewer").cannot_approve(p1, "Only an owner may approve")
    owner.open("/").sees("Enter P1", within="#waiting").approve(p1)
    assert declared_iceberg() == 14

    # P2 is refused, and says why.
    p2 = operator.follow("Phases").follow("Preview P2").propose("Start observing.")
    owner.cannot_approve(p2, "1 substrate-divergence still open: fighter_jets")

    # The owner reads the rows, and may not approve their own remedy.
    owner.follow("Overview").follow("stranded-rows").follow("fighter_jets")
    for verdict, rows in {"equal": 14, "different": 4, "only_left": 2}.items():
        expect(owner.page.locator(f"[data-verdict={verdict}] tbody")).to_have_count(rows)
    remedy = owner.follow("Propose the remedy").propose("Iceberg has the corrections.")
    owner.cannot_approve(remedy, "another owner must approve it")

    # A row changes while the second owner reads it on a phone.
    second = visit(demo_stack, "second-owner", viewport=PHONE).open(remedy)
    assert second.page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    sql("""
        DELETE FROM dataset_rows WHERE id = (
            SELECT r.id FROM dataset_rows r JOIN datasets d ON d.id = r.dataset_id
            WHERE d.name = 'fighter_jets' ORDER BY r.position LIMIT 1
        ) RETURNING id
    """)
    owner.open(remedy).sees("The evidence has changed", within="#verdict")
    second.press("Approve and apply").sees("The evidence has changed").sees(
        "stale", within="#state"
    )
    assert declared_iceberg() == 14

    # Proposed anew, it is applied, and P2 passes.
    remedy = owner.follow("Propose it anew").propose("The same, on today's rows.")
    second.approve(remedy).sees("Rows in quarantine")
    owner.approve(p2).follow("Phases").sees("This installation is at P2")
    assert declared_iceberg() == 15

    # Going back restores the column: P1's stamps with P1, and the other by its own undo.
    for phase in ("P1", "P0"):
        operator.follow("Phases").follow(f"Preview going back to {phase}")
        owner.approve(operator.propose("A rehearsal."))
    assert declared_iceberg() == 1
    owner.approve(operator.open(remedy).follow("Undo").propose("A rehearsal."))
    assert declared_iceberg() == 0
