"""The layout of the Open Bandit Dataset, recognised by its columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ope_lib.log.table import Table

if TYPE_CHECKING:
    from ope_lib.log.formats.sources import Source

_AFFINITY = "user-item_affinity_"


def with_open_bandit_roles(table: Table, files: Sequence[Source]) -> Table:
    needed = ("propensity_score", "item_id", "position", "click")
    if not all(map(table.find, needed)):
        return table
    # A log with a column of the usual name is some other log, at least in that role.
    roles = {"action": "item_id", "reward": "click", "propensity": "propensity_score"}
    defaults: dict[str, Any] = {role: name for role, name in roles.items() if not table.find(role)}
    if "action" not in defaults:
        return table
    if "reward" in defaults:
        defaults["reward"] = ["click"]
    defaults["position"] = "position"
    if table.find("timestamp"):
        defaults["time"] = "timestamp"
    if features := [name for name in table.columns if name.lower().startswith("user_feature_")]:
        defaults["features"] = features
    if any(name.startswith(_AFFINITY) for name in table.columns):
        defaults["pair_features"] = [_AFFINITY]
    if files and (items := files[0].beside("item_context.csv")):
        defaults["action_features"] = items.address
    note = "The log has the Open Bandit Dataset's layout: a row is one item in one position."
    return replace(table, defaults=defaults, notes=[*table.notes, note])
