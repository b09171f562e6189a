"""Give each column a role, from its values, its name and its place. Doubt leaves a role open."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ope_lib.arrays import Floats
from ope_lib.draft.columns import FEWEST_ROWS, Column, sample_rows
from ope_lib.errors import DataError
from ope_lib.gate.roles import unit_column
from ope_lib.log.labels import Labels
from ope_lib.log.table import Table
from ope_lib.log.times import likely_formats, time_format, to_times
from ope_lib.study import Study

# Patterns for a column's name, the likeliest first.
_NAMES = {
    "action": [
        "action",
        "(?:logged_|chosen_|shown_)?(?:action|arm|treatment|variant)(?:_?id|_name|_taken)?",
        "(?:item|offer|banner|article|creative|ad|recommendation)(?:_?id|_name|_shown)?",
    ],
    "reward": [
        "reward",
        r"(?!\w*(?:expect|pred|estim|_hat))\w*reward\w*|outcome",
        "(?:is_|has_)?(?:click(?:s|ed)?|conver(?:ted|sions?)|purchase[sd]?|bought|visit|opened)",
        "revenue|profit|margin|spend",
    ],
    "propensity": [
        "propensity",
        r"(?:\w*(?:action|log|logged|logging|behaviou?r)_)?propensity(?:_?score)?|p_?score",
        "(?:action_|logging_|logged_|behaviou?r_)?prob(?:a|ability)?|p_(?:shown|logged|log)|p",
        r"\w*propensity\w*",
    ],
    "id": ["(?:event|decision|request|impression|row)_?id", "id|uuid"],
    "position": ["position|slot"],
    "time": [r"(?:event_|decision_)?(?:timestamp|time|datetime|ts)|\w+ed_at", "(?:event_)?date|dt"],
    "eligible": ["(?:eligible|available)(?:_actions)?"],
}
_WORD = r"(?:.*[_.])?(?:{})s?(?:[_.\d].*)?"
_AN_ID = _WORD.format("id|uuid|guid|key|hash")
_BEFORE = _WORD.format(
    "age|sex|gender|country|region|city|device|platform|language|tenure|recency|history|prior"
    "|prev|previous|past|pre|baseline"
)
_SERIES = _WORD.format(r"feature|feat|context|[xf]_?\d+")
_AFTER = _WORD.format(
    "reward|outcome|result|label|target|y|click|clicked|conversion|converted|revenue|profit|spend"
    "|cost|latency|duration|dwell|rating|refund|refunded|churn|churned|success|error|after|post|next"
)
_CONTROL = r"(?i)a|control|ctrl|hold.?out|placebo|treat(?:ed|ment)?.{0,2}|none|no[ _-].+|variant.+"
_MOST_EXAMINED = 200  # columns, at each end of a wide log
_NEAR = 25  # columns on each side of a possible action, with which it is compared
_LEAST_SIGNS, _LEAST_LEAD = 3, 2


@dataclass(frozen=True)
class Choice:
    """The column for a role, or None if that is left to the user, and others that may fill it."""

    column: str | None
    others: list[str] = field(default_factory=list)
    why: str = ""

    @classmethod
    def first_of(cls, names: list[str]) -> Choice:
        return cls(next(iter(names), None), names[1:])


class Roles:
    def __init__(self, table: Table, action: str | None = None) -> None:
        self._given = [table.require(action)] if action else []
        self.table, self.batch = table, sample_rows(table)
        names = filter(self.batch.frame.columns.__contains__, table.named_columns)
        self.columns = {name: Column(name, place, self.batch) for place, name in enumerate(names)}
        every = list(self.columns.values())
        self.examined = list(dict.fromkeys(every[:_MOST_EXAMINED] + every[-_MOST_EXAMINED:]))
        self._prefixes: dict[str, set[str]] = defaultdict(set)  # by what follows them
        for name in self.columns:
            for cut in range(1, len(name)):
                self._prefixes[name[cut:]].add(name[:cut])

    @cached_property
    def choices(self) -> dict[str, Choice]:
        return {"action": self._action, "reward": self._reward, **self._besides_reward}

    @cached_property
    def _besides_reward(self) -> dict[str, Choice]:
        ids = [c for c in self._named("id") if len(c.labels.names) == len(self.batch)]
        in_order = [c for c in self.examined if likely_formats(c.cells)]
        times = [c for c in self._named("time") if np.isfinite(self._seconds(c)).all()]
        times = times or [c for c in in_order if (np.diff(self._seconds(c)) >= 0).all()]
        unit = unit_column(self.table, self._action.column or "")
        found = {
            "id": [c.name for c in ids if c.kind != "list"],
            "unit": [unit] if unit else [],
            "position": [c.name for c in self._named("position")],
            "time": [c.name for c in times],
            "eligible": [c.name for c in self._named("eligible")],
        }
        found = {role: self._implied(role) or names for role, names in found.items()}
        optional = {role: Choice.first_of(names) for role, names in found.items() if names}
        return {"action": self._action, "propensity": self._propensity, **optional}

    def _implied(self, role: str) -> list[str]:
        implied = self.table.defaults.get(role) or []
        return [implied] if isinstance(implied, str) else implied

    def _named(self, role: str) -> list[Column]:
        columns = self.columns.values()
        return list(dict.fromkeys(c for name in _NAMES[role] for c in columns if c.is_named(name)))

    def _seconds(self, column: Column) -> Floats:
        try:
            spelling = time_format(self.table, column.name, Study())
        except DataError:
            return np.full(2, np.nan)
        return to_times(column.cells, spelling, "UTC")

    @cached_property
    def action(self) -> Column | None:
        return self.columns.get(self._action.column or "")

    @cached_property
    def _action(self) -> Choice:
        named = self._named("action")
        usual = [column.name for column in named if column.is_named("action")]
        if certain := self._given or self._implied("action") or usual:
            return Choice(certain[0])
        slots = self._named("position")
        choices = dict.fromkeys(
            named + [c for c in self.examined if c.is_choice and c not in slots]
        )
        signs = {column: self._signs(column, named) for column in choices}
        points = {column: sum(found.values()) for column, found in signs.items()}
        ranked = sorted(
            (c for c in points if points[c] >= 0), key=lambda c: (-points[c], c.is_numeric)
        )
        if not ranked:
            return Choice(None)
        top = ranked[0]
        # An action's name, number and price all tell the same. The price is the worst label.
        alike = [c for c in ranked if c is top or (c.is_fixed_by(top) and top.is_fixed_by(c))]
        best = min(alike, key=lambda column: column.kind == "real")
        rivals = [
            c.name for c in ranked if c not in alike and points[top] - points[c] < _LEAST_LEAD
        ]
        if rivals or points[top] < _LEAST_SIGNS:
            return Choice(None, [best.name, *rivals])
        strongest = sorted(signs[best], key=lambda sign: -signs[best][sign])[:2]
        return Choice(best.name, why=", and ".join(s for s in strongest if signs[best][s] > 0))

    def _signs(self, column: Column, named: list[Column]) -> dict[str, int]:
        """Of being the action, each with its weight."""
        fitting, tables = self._fitting(column), self._tables(column)
        loggers = [prefix for prefix in tables if self._is_logger(prefix, column, self._chances)]
        near = (c for c in self.examined if abs(c.place - column.place) <= _NEAR)
        varying = [c for c in near if c.varies_with(column) and not c.is_fixed_by(column)]
        moved = [c for c in varying if c.is_event and c not in fitting]
        beside = any(abs(c.place - column.place) == 1 for c in fitting)
        # Any column with equal shares fits probabilities that vary without it, if their mean suits.
        balanced = [c for c in varying for p in fitting if c.is_balanced(column, p.weights)]
        linked = bool(balanced) or any(c.varies_with(column) for c in fitting)
        fixed = any(len(c.labels.names) == 1 for c in fitting)
        drawn = not fitting and column.is_even and all(c.place > column.place for c in varying)
        return {
            "its name": 3 * (column in named) - 2 * column.is_named(_BEFORE),
            "a column of probabilities that fits it": bool(fitting) + 2 * fixed + 3 * linked,
            "columns that its weights balance": min(len(balanced), 3),
            "columns named after its values": 2 * bool(tables) + 3 * bool(loggers),
            "the lists of eligible actions": 3 * self._is_listed(column),
            "a value that names a control": int(column.labels.names.str.fullmatch(_CONTROL).any()),
            "an even split that no earlier column explains": int(drawn),
            "events that vary with it": int(bool((fitting or drawn) and moved)),
            "its place": int(beside or any(c.place == column.place + 1 for c in moved)),
        }

    def _is_listed(self, action: Column) -> bool:
        lists = (set(Labels.of_lists(c.cells).names) for c in self._named("eligible"))
        return any(names == set(action.labels.names) for names in lists)

    @cached_property
    def _chances(self) -> list[Column]:
        columns = dict.fromkeys(self._named("propensity") + self.examined)
        return [column for column in columns if column.is_probability]

    def _fitting(self, action: Column) -> list[Column]:
        """The columns that may be its propensity, but for a table's with one for each action."""
        many = len(action.labels.names) * action.is_choice
        close = (c for c in self._chances if abs(c.mean_weight - many) < 0.4 * many)
        fit = [c for c in close if c is not action and action.chosen_with(c.numbers)]
        return [c for c in fit if not c.name.startswith((*self._tables(action),))]

    def _tables(self, action: Column) -> dict[str, bool]:
        """Prefixes of columns that are named after its labels, and whether they sum to 1."""
        names = action.labels.names
        prefixes = [self._prefixes.get(name, set()) for name in names] or [set()]
        tables = {}
        for prefix in sorted(set.intersection(*prefixes)):
            table = self.batch.matrix([name for name in self.columns if name.startswith(prefix)])
            sums_to_one = bool(np.mean(np.abs(table.sum(axis=1) - 1) <= 0.02) > 0.9)
            if sums_to_one or not action.is_numeric:  # x0 and x1 are seldom scores for 0 and 1
                tables[prefix] = sums_to_one
        return tables

    def _is_logger(self, prefix: str, action: Column, chances: list[Column]) -> bool:
        """The table's entry for each row's action is in one of these columns."""
        table = self.batch.matrix([prefix + name for name in action.labels.names])
        own = table[self.batch.rows, action.labels.codes]
        others = (c.numbers for c in chances if not c.name.startswith(prefix))
        return bool(np.ptp(own)) and any(np.mean(np.abs(own - p) < 0.006) > 0.95 for p in others)

    @cached_property
    def _propensity(self) -> Choice:
        named = self._named("propensity")
        if certain := self._implied("propensity") or [
            c.name for c in named if c.is_named("propensity")
        ]:
            return Choice(certain[0])
        named = [column for column in named if column.is_probability]
        if not self.action:
            fit = (c.name for a in self._action.others for c in self._fitting(self.columns[a]))
            return (
                Choice.first_of([c.name for c in named]) if named else Choice(None, sorted({*fit}))
            )
        fitting = self._fitting(self.action)
        if len(fitting) == 1 or set(fitting) & set(named):
            return Choice(fitting[0].name, why="how often each action comes up")
        possible = [c.name for c in named if not self.action.refutes(c.numbers)]
        if possible and not fitting:
            return Choice.first_of(possible)
        if named and not fitting:
            return Choice(None, why=f"The actions' counts do not fit the column {named[0].name!r}")
        even = self.action.is_choice and self.action.is_even
        return Choice(None, [c.name for c in fitting], "The actions have equal shares" * even)

    @cached_property
    def candidates(self) -> dict[str, list[str]]:
        """Prefixes and columns that may hold a policy, by the form of its spec."""
        found: dict[str, list[str]] = {"probs": [], "greedy": [], "column": []}
        if action := self.action:
            logged = [c for c in self._chances if c.name == self._propensity.column]
            for prefix, sums_to_one in self._tables(action).items():
                if not self._is_logger(prefix, action, logged):
                    found["probs" if sums_to_one else "greedy"].append(prefix)
            found["column"] = [
                column.name
                for column in self.examined
                if column is not action
                and not column.is_numeric
                and column.is_choice
                and column.labels.names.isin(action.labels.names).all()
            ]
        return found

    @cached_property
    def _spare(self) -> list[Column]:
        """Those that vary and have no role so far, which leaves outcomes, features and ids."""
        taken = {name for c in self._besides_reward.values() for name in (c.column, *c.others)}
        taken |= {*self.candidates["column"], *(c.name for c in self._named("propensity"))}
        tables = tuple(self._tables(self.action)) if self.action else ()
        return [
            column
            for column in dict.fromkeys(self.examined + self._named("reward"))
            if column.name not in taken and not column.name.startswith(tables)
            if len(self.batch) < FEWEST_ROWS or np.ptp(column.labels.codes)
        ]

    @cached_property
    def _weights(self) -> Floats | None:
        """Those that make the action independent of all that came before it, where known."""
        chances = self.columns.get(self._propensity.column or "")
        if not (self.action and chances and self.action.chosen_with(chances.numbers)):
            return None
        return chances.weights

    @cached_property
    def _varying(self) -> set[Column]:
        action = self.action
        return {c for c in self._spare if action and c.varies_with(action, self._weights)}

    @cached_property
    def _outcomes(self) -> list[Column]:
        """What the action moves, what is named as a reward, and what needs one of those."""
        moved = [c for c in self._spare if c in self._varying and not c.is_code]
        if self.action and self._weights is None:  # so what varies may as well be a cause
            moved = [c for c in moved if c.is_event and c.place > self.action.place]
            moved = [c for c in moved if not self._is_context(c)]
        found = [c for c in self._named("reward") if c.is_numeric] + moved
        events = [c for c in found if not (self.action and c.is_fixed_by(self.action))]
        nested = [c for c in self._spare for e in events if c.is_nested_with(e) or e.is_fixed_by(c)]
        return list(dict.fromkeys(found + nested))

    @cached_property
    def _reward(self) -> Choice:
        if implied := self._implied("reward"):
            return Choice.first_of(implied)
        action = self.action
        outcomes = [c for c in self._outcomes if not (action and c.is_fixed_by(action))]
        names = [column.name for column in outcomes if column.is_numeric]
        if named := [c.name for c in self._named("reward") if c.is_numeric]:
            return Choice(named[0], [name for name in names if name != named[0]])
        later = [c for c in self._spare if action and c.place > action.place]
        likely = [c.name for c in later if c.is_event or (c.is_numeric and c.is_named(_AFTER))]
        likely = [name for name in likely if self.columns[name] not in self._outcomes]
        plausible = {c.name for c in outcomes if c.is_event or c in later}
        if len(names) == 1 and not likely and self._weights is not None and names[0] in plausible:
            return Choice(names[0], why="how it moves with the action")
        return Choice(None, names + likely)

    @cached_property
    def others(self) -> dict[str, list[str]]:
        """The columns with no role, as `before` the action, `after` it, an `id` or `unsure`."""
        groups: dict[str, list[str]] = {"before": [], "unsure": [], "after": [], "id": []}
        for column in self._spare:
            if column.name != self._reward.column:
                groups[self._group(column)].append(column.name)
        return groups

    def _is_context(self, column: Column) -> bool:
        """By its name. Those such as x7 say nothing where the action may have one too."""
        numbered = self.action and column.is_named(_SERIES) and not self.action.is_named(_SERIES)
        return bool(numbered) or column.is_named(_BEFORE)

    def _group(self, column: Column) -> str:
        if column in self._outcomes:
            return "after"
        named_before = self._is_context(column) and column.name not in self._reward.others
        if column.is_named(_AN_ID) or (column.is_code and not named_before):
            return "id"
        if column.is_named(_AFTER) or column.name in self._reward.others:
            return "unsure"
        if named_before:
            return "before"
        # An outcome that the action barely moves passes every test, so its place has to vouch.
        if not (self.action and self._in_order) or column.place > self.action.place:
            return "unsure"
        rare = column.happened.mean() < 0.2
        dated = likely_formats(column.cells)
        return "unsure" if rare or dated or column in self._varying else "before"

    @cached_property
    def _in_order(self) -> bool:
        """The columns seem to stand as things happened: every outcome follows the action."""
        action, chances = self.action, self.columns.get(self._propensity.column or "")
        stems = [name.lower().rstrip("0123456789") for name in self.columns]
        by_name = len(set(stems)) > 2 and stems == sorted(stems)
        if not action or by_name or (chances and abs(chances.place - action.place) > 2):
            return False
        early = {
            self.choices[role].column for role in ("id", "unit", "time") if role in self.choices
        }
        later = (column for column in self.examined if column.place > action.place)
        if any(c.name in early or c.is_code or self._is_context(c) for c in later):
            return False
        places = [column.place for column in self._outcomes if not column.is_fixed_by(action)]
        if chances:  # beside the action, it vouches for the order where no outcome is certain
            places += [self.columns[name].place for name in self._reward.others]
        return min(places, default=0) > action.place
