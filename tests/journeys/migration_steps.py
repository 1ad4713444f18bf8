"""The steps of the migration, as an operator and an owner take them in their browsers."""

import os
import subprocess
import sys

import psycopg
from playwright.sync_api import expect

PHONE = {"width": 390, "height": 800}
NATIVE = "fuel_uplifts_archive"
IN_MODE_OFF = ["dashboards.data", "models.manager", "map.geo"]
IN_MODE_ICEBERG = [
    "datasets.browse",
    "graph.explorer",
    "export.stream",
    "dataspace.preview",
    "sdk.rows",
]


def port_row(name):
    return f".results tbody:has(.name :text-is('{name}'))"


class MigrationSteps:
    def __init__(self, stack, visit):
        self.stack, self.visit = stack, visit
        self.operator, self.owner = visit(stack, "operator"), visit(stack, "owner")
        [(self.native, self.native_rows)] = self.sql(
            f"SELECT id, row_count FROM datasets WHERE name = '{NATIVE}'"
        )

    def sql(self, statement):
        with psycopg.connect(self.stack.local["database_url"]) as database:
            return database.execute(statement).fetchall()

    def phase(self):
        return self.operator.follow("Phases").page.locator(".step.info > span").inner_text()

    def declared_iceberg(self):
        return len(self.sql("SELECT FROM datasets WHERE storage_backend = 'iceberg'"))

    def token(self, login):
        return self.stack.local["logins"][login]["token"]

    def api(self, login, method, path, body=None, status=None):
        headers = {"Authorization": f"Bearer {self.token(login)}"}
        answer = self.owner.page.request.fetch(
            f"/api/v1{path}", method=method, headers=headers, data=body
        )
        assert answer.status == status if status else answer.ok, answer.text()
        return answer.json()

    # What the pages say

    def after_the_census(self):
        """One follows every decision, and the overview reloads itself when that ends."""
        expect(self.owner.open("/").button("Run a census")).to_be_visible()
        return self.owner.settle()

    def overview_shows(self, *, postgres, iceberg, divergent, exposed, latent):
        page = (
            self.after_the_census().counts({"Exposed pairs": exposed, "Latent pairs": latent}).page
        )
        substrates = {"postgres": postgres, "iceberg": iceberg, "supabase_storage": 11}
        for substrate, count in substrates.items():
            shown = page.locator(f"a[href$='substrate={substrate}'] + strong")
            expect(shown).to_have_text([str(count)] if count else [])
        self.owner.open("/findings/?kind=substrate-divergence")
        self.owner.sees(f"1–{divergent} of {divergent}" if divergent else "Nothing matches")

    def matrix_shows(self, *, exposed, latent):
        self.owner.follow("Exposure").counts({"Exposed pairs": exposed, "Latent pairs": latent})
        for standing, count in {"exposed": exposed, "latent": latent}.items():
            cells = self.owner.page.locator(".matrix td").get_by_text(standing, exact=True)
            expect(cells).to_have_count(count)

    def read_as_dashboards(self, says="is served from", status=200):
        page = self.owner.open(f"/exposure/?q={NATIVE}").page
        page.locator("tr", has_text=NATIVE).locator("a[href$='port=dashboards.data']").click()
        self.owner.sees(f"dashboards.data {says}", within="#why")
        return self.api(
            "owner", "GET", f"/objects/{self.native}/rows?port=dashboards.data", status=status
        )

    def dashboards_are_exposed(self):
        answer = self.read_as_dashboards("is refused these rows", 409)
        self.owner.sees("The mode is off", within="#why")
        self.owner.sees("Propose port-authority", within="#served")
        assert answer["code"] == "exposed"

    def dashboards_get_the_real_rows(self):
        answer = self.read_as_dashboards()
        self.owner.sees("from iceberg", "no warning", within="#served")
        expect(self.owner.page.locator("#served tbody tr")).to_have_count(10)
        assert answer["rows"] == self.api("owner", "GET", f"/objects/{self.native}/rows")["rows"]
        assert len(answer["rows"]) == self.native_rows

    # The phases

    def enter(self, phase):
        self.operator.follow("Phases").follow(f"Preview {phase}")
        self.owner.approve(self.operator.propose("The next step."))

    def go_back_to(self, phase, *previewed):
        self.operator.follow("Phases").follow(f"Preview going back to {phase}").sees(*previewed)
        self.owner.approve(self.operator.propose("A rehearsal."))

    def stamp_the_natives(self):
        """The operator sees what P1 would do. A viewer may not approve it; an owner does."""
        operator = self.operator
        operator.follow("Phases").follow("Preview P1").sees("14 to stamp iceberg, 1 held")
        expect(operator.page.locator(".plan li", has_text="fighter_jets")).to_contain_text("hold")
        p1 = operator.propose("Stamping moves no row.")
        self.visit(self.stack, "viewer").cannot_approve(p1, "Only an owner may approve")
        self.owner.open("/").sees("Enter P1", within="#waiting").approve(p1)

    def settle_fighter_jets_and_observe(self):
        owner = self.owner
        p2 = self.operator.follow("Phases").follow("Preview P2").propose("Start observing.")
        owner.cannot_approve(p2, "1 substrate-divergence still open: fighter_jets")

        # The owner reads the rows, and may not approve their own remedy.
        owner.follow("Overview").follow("Rows left out of Iceberg").follow("fighter_jets")
        for verdict, rows in {"equal": 14, "different": 4, "only_left": 2}.items():
            expect(owner.page.locator(f"[data-verdict={verdict}] tbody")).to_have_count(rows)
        remedy = owner.follow("Propose the remedy").propose("Iceberg has the corrections.")
        owner.cannot_approve(remedy, "another owner must approve it")

        # A row changes while the second owner reads it on a phone.
        second = self.visit(self.stack, "second-owner", viewport=PHONE).open(remedy)
        assert second.page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        self.sql("""
            DELETE FROM dataset_rows WHERE id = (
                SELECT r.id FROM dataset_rows r JOIN datasets d ON d.id = r.dataset_id
                WHERE d.name = 'fighter_jets' ORDER BY r.position LIMIT 1
            ) RETURNING id
        """)
        owner.open(remedy).sees("The evidence has changed")
        second.press("Approve and apply").sees("The evidence has changed")
        second.sees("stale", within="#state")
        assert self.declared_iceberg() == 14

        # Proposed anew, it is applied, and P2 passes.
        remedy = owner.follow("Propose it anew").propose("The same, on today's rows.")
        second.approve(remedy).sees("Rows in quarantine")
        owner.approve(p2).follow("Phases").sees("This installation is at P2")

    def close_the_stuck_sync_and_finish(self):
        p5 = self.operator.follow("Phases").follow("Preview P5").propose("The last step.")
        self.owner.cannot_approve(p5, "1 stuck-sync still open: runway_inspections")
        self.operator.open("/findings/?kind=stuck-sync").follow("runway_inspections")
        self.owner.approve(self.operator.follow("Propose the remedy").propose("Its writer died."))
        self.owner.approve(p5)

    # The ports

    def move_dashboards_in_the_browser(self):
        operator, row = self.operator.follow("Ports"), port_row("dashboards.data")
        operator.sees("Ports in mode off go first", within=port_row("sdk.rows"))
        replay = operator.page.locator(row).get_by_role("button", name="Replay")
        replay.click()
        operator.sees("It is ready to move", within=row)
        expect(replay).to_be_visible()  # It has ended, so none of its reads will judge a step.
        operator.follow("dashboards.data").follow("Put under the column")
        expect(operator.page.get_by_label("Steps")).to_have_value("10, 50, 100")
        operator.sees("That fixes 15 exposed pairs")
        self.owner.approve(operator.propose("Dashboards show nothing for natives."))

        operator.follow("Ports")
        for share in (10, 50, 100):  # Never reloaded: the page follows the canary by itself.
            operator.sees(f"column {share}%", "inconclusive", within=row)
            replay.click()
        operator.sees("passed", "The column rules it", within=row)

    def move_by_api(self, *ports):
        """On the application's own traffic."""

        def traffic():
            for port in ports * 5:
                answer = self.owner.page.request.get(
                    f"/api/v1/objects/{self.native}/rows?limit=1&port={port}",
                    headers={"Authorization": f"Bearer {self.token('aerodata-app')}"},
                )
                assert answer.ok or answer.json()["code"] == "exposed", answer.text()

        def each_shows(text):
            for port in ports:
                self.operator.follow("Ports").sees(text, within=port_row(port))

        traffic()
        each_shows("It is ready to move")
        for port in ports:
            params = {"port": port, "steps": [100]}
            proposal = {"kind": "port-authority", "params": params, "reason": "As before."}
            decision = self.api("operator", "POST", "/decisions", proposal)
            self.api("owner", "POST", f"/decisions/{decision['id']}/approve", {})
        traffic()
        each_shows("passed")

    def an_engine_reads_with_the_snippet(self):
        owner = self.owner.open(f"/datasets/{self.native}/").follow("Iceberg")
        owner.context.grant_permissions(["clipboard-read", "clipboard-write"])
        owner.press("Copy").sees("Copied", within="#connect")
        code = owner.page.evaluate("navigator.clipboard.readText()")
        environment = os.environ | {"CARBON_TOKEN": self.token("aerodata-app")}
        run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
        assert b"pyarrow.Table" in run.stdout, run.stderr.decode()

        owner.follow("Access").sees("aerodata-app", within="#readers")
        owner.sees("aerodata-app", "vend", "granted", within="#events")
        owner.fill(Outcome="refused").sees("Nothing matches", within="#events")
