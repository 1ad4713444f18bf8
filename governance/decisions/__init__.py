"""Decisions: propose, preview, guard, approve, apply and undo a risky change.

To add a kind of decision, put a subclass of `kind.Kind` in any module of one of these packages.
All their modules are imported at start-up, and the API and the console then offer it.

    governance/decisions/kinds/      who governs, and on what record; copy `set_role.py`
    governance/rollout/kinds/        phases, ports, flags, mirrors and promotions
    governance/maintenance/kinds/    tenants' storage, tables and their files
    governance/planning/kinds/       the plan, whose steps are other decisions

Its `kind` is its name, and its fields are its params. `plan()` gives its guards and preview (see
`plan.py`), `apply()` makes the change, and `inverse()` is the decision that undoes it.
"""
