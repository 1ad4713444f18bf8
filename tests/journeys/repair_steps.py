"""Closing the demo's findings, with nothing but the console's links and forms."""

from playwright.sync_api import expect

DRIFTED = ["aerodata", "borealis", "cobalt", "dunmore"]
BEYOND_FIXING = {"unrecoverable-drop": 6, "shared-key": 1, "dead-key": 1, "static-key": 2}


class RepairSteps:
    def __init__(self, steps):
        self.steps, self.operator, self.owner = steps, steps.operator, steps.owner

    def findings(self, kind, visitor=None):
        visitor = (visitor or self.operator).follow("Findings")
        visitor.page.locator(f".tallies a[href*='kind={kind}']").click()
        return visitor.settle()

    def decide(self, *previewed):
        """Files and approves what the operator is looking at."""
        self.owner.approve(self.operator.sees(*previewed, within="#preview").propose("Fix."))

    def the_registry(self):
        """Aerodata cannot have dedicated storage yet, and its page says why."""
        tenant = self.operator.follow("Tenants").follow("aerodata")
        tenant.sees("0 of 112", "112 tables would be denied", within="#dedication")
        tenant.follow("Preview this step")
        self.decide("Repair the registry of aerodata")
        for slug in DRIFTED[1:]:
            self.findings("prefix-drift").follow(f"Fix {slug}")
            self.decide(f"Repair the registry of {slug}")

    def dedicated_storage(self):
        tenant = self.operator.follow("Tenants").follow("aerodata")
        move = tenant.follow("Preview this step").sees("Moves 112 tables").propose("Its own.")
        self.owner.open(move).press("Approve and apply").sees("of 112 done")
        tenant.follow("Tenants").follow("aerodata")
        tenant.sees("112 of 112 tables", within="#dedication")
        tenant.sees("next", within="[data-step='3']").follow("Preview this step")
        self.decide("Dedicate storage to aerodata")

    def the_rows(self):
        for native in ("fighter_jets", "fleet_register"):
            self.findings("leftover-rows").follow(f"Fix {native}")
            self.decide(f"Reclaim the leftover rows of {native}")
        self.findings("missing-identity").follow("radar_plots").follow("Propose the remedy")
        for column in ("seen_at", "flight"):
            self.operator.page.get_by_label(column).check()
        self.decide("Identify the rows of radar_plots by seen_at, flight")

    def the_strays(self):
        """With the registry repaired, nothing says whose these are, so the operator does."""
        self.findings("unlinked-table").follow("Fix the 62 in lakehouse").fill(Tenant="aerodata")
        self.decide("will be born in aerodata, and 62 tables moved")
        for slug, tables in {"aerodata": 3, "borealis": 11}.items():
            page = self.findings("misplaced-table").page
            page.get_by_role("link", name=f"Fix the {tables} ").click()
            self.operator.settle().fill(Tenant=slug)
            self.decide(f"will be born in {slug}, and {tables} tables moved")
        offers = self.findings("unregistered-warehouse").page.locator("#kind .button")
        for label in offers.all_inner_texts():
            self.findings("unregistered-warehouse").follow(label)
            self.decide("Retire the warehouse")

    def the_policies(self):
        self.steps.after_the_census()
        for policy in ("layout", "retention"):
            self.findings(f"undeclared-{policy}").page.get_by_role("link", name="Fix all").click()
            self.decide(f"Declare {policy} on the tables that lack it")

    def the_orphans(self):
        """They were written minutes ago, so the grace period must be waived."""
        self.steps.after_the_census()
        operator = self.findings("orphan-object").follow("Fix all 4").sees("All of it must wait")
        operator.fill(**{"Grace hours": "0"}).page.get_by_label("Reason").focus()
        self.decide("Up to 4 objects", "The grace period is cut")

    def accept_the_rest(self):
        owner = self.steps.after_the_census().follow("Findings")
        expect(owner.page.locator(".tallies a")).to_have_count(len(BEYOND_FIXING))
        for kind, count in BEYOND_FIXING.items():
            self.findings(kind, owner).page.get_by_role("link", name="for now").click()
            owner.fill(Why="Carbon cannot fix it.").press("Accept").sees(f"Accepted {count}.")

    def nothing_is_open(self):
        owner = self.steps.after_the_census().counts({"Open findings": 0})
        owner.sees("Nothing is open. Every check was measured.", "10 accepted for now")
