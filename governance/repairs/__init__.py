"""Remedies for what the census finds in the registry, the catalog and the bucket."""

from governance.repairs import (
    adoption,
    dedication,
    drops,
    policy,
    registry,
    relocation,
    reregistration,
    warehouses,
)

__all__ = [
    "adoption",
    "dedication",
    "drops",
    "policy",
    "registry",
    "relocation",
    "reregistration",
    "warehouses",
]
