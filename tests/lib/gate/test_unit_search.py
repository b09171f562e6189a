"""Units that the draws give away, and columns that only look like one."""

import numpy as np
import pandas as pd
import pytest

import ope_lib

START = pd.Timestamp("2026-03-02")


def drawn(rng, unit, chances=(0.5, 0.5), sticky=1.0, **columns):
    """One draw and one level of reward for each unit, in shuffled rows."""
    unit, chances = pd.factorize(unit)[0], np.array(chances)
    shared, own = rng.choice(len(chances), (2, len(unit)), p=chances)
    action = np.where(rng.random(len(unit)) < sticky, shared[unit], own)
    reward = rng.normal(size=len(unit))[unit] + rng.normal(size=len(unit))
    log = {"action": action, "propensity": chances[action], "reward": reward, **columns}
    log |= {"country": rng.integers(12, size=len(unit)), "x": rng.normal(size=len(unit))}
    return pd.DataFrame(log).sample(frac=1, random_state=0).reset_index(drop=True)


def people(rng, count=300, rows=4_000, spell=lambda ids: ids, **how):
    ids = rng.choice(count, rows, p=rng.dirichlet(np.ones(count)))
    return drawn(rng, ids, kunde=spell(ids), **how)


def switchback(rng, minutes, days, start=0, stores=1):
    at, store = rng.random(6_000) * days * 1_440, rng.integers(stores, size=6_000)
    unit = (at - start) // minutes * stores + store
    return drawn(rng, unit, at=START + pd.to_timedelta(at, "min"), store=store)


def store_days(rng):
    store, day = rng.integers(10, size=5_000), rng.integers(20, size=5_000)
    return drawn(rng, store * 20 + day, store=store, day=day)


def nested(rng):
    user = rng.integers(900, size=5_000)
    return drawn(
        rng, user // 15, user_id=user, visit=user * 3 + np.arange(5_000) % 3, shop=user // 15
    )


def by_arm(rng):
    log = people(rng)
    return log.assign(kunde=log["kunde"] + 1_000 * log["action"])


def plain(rng, rows=1_500, **how):
    return drawn(rng, np.arange(rows), **how)


def joined(rng, log):
    return log.loc[log.index.repeat(rng.integers(1, 6, len(log)))].reset_index(drop=True)


def clicks(log):
    return log.assign(reward=log["reward"] > 0)


def slates(rng):
    log = people(rng, rows=2_000).rename_axis("view").reset_index()
    return pd.concat([log.assign(slot=1), log.assign(slot=2, action=1 - log["action"])])


def doses(rng):
    log = people(rng)
    return log.assign(action=2 * rng.random(300)[log["kunde"]])


BARE = ["action", "propensity", "reward"]
UNITS = {
    "text ids": (lambda r: people(r, spell=lambda i: [f"k-{n:x}" for n in i]), {}, "kunde"),
    "float ids": (lambda r: people(r, spell=lambda i: np.sin(i)), {}, "kunde"),
    "some blank": (lambda r: people(r, spell=lambda i: np.where(i % 3, i, np.nan)), {}, "kunde"),
    "two rows each": (lambda r: people(r, 2_000), {}, "kunde"),
    "few and large": (lambda r: people(r, 30), {}, "kunde"),
    "unequal chances": (lambda r: people(r, chances=(0.85, 0.1, 0.05)), {}, "kunde"),
    "many actions": (lambda r: people(r, chances=[0.025] * 40), {}, "kunde"),
    "partly sticky": (lambda r: people(r, sticky=0.5), {}, "kunde"),
    "barely sticky": (lambda r: people(r, rows=8_000, sticky=0.3), {}, "kunde"),
    "seven stores": (lambda r: drawn(r, s := np.arange(3_500) % 7, store=s), {}, "store"),
    "several batches": (lambda r: people(r, 100_000, 300_000), {}, "kunde"),
    "ids given out by arm": (by_arm, {}, "kunde"),
    "estimated": (people, {"propensity": "estimate", "features": ["x"]}, "kunde"),
    "slates": (slates, {"slate": "view", "position": "slot"}, "kunde"),
    "doses": (doses, {"continuous": True}, "kunde"),
    "coarser than the named": (nested, {"unit": "user_id"}, "shop"),
    "store and day": (store_days, {}, "store and day"),
    "hours": (lambda r: switchback(r, 60, 7), {"time": "at"}, "hour of at"),
    "quarters, unnamed": (lambda r: switchback(r, 15, 3), {}, "15 minutes of at"),
    "six hours from 3": (lambda r: switchback(r, 360, 20, 180), {"time": "at"}, "6 hours of at"),
    "store by day": (
        lambda r: switchback(r, 1_440, 20, 0, 9),
        {"time": "at"},
        "store and day of at",
    ),
    "copies": (
        lambda r: joined(r, plain(r)[BARE]).sample(frac=1, random_state=0),
        {},
        "repeated row",
    ),
    "copies with a line": (lambda r: joined(r, plain(r)).reset_index(), {}, "repeated row"),
    "copies of clicks": (lambda r: joined(r, clicks(plain(r, 9_000))[BARE]), {}, "run of 256 rows"),
}


def lookalikes(rng):
    n = 6_000
    country, score = rng.integers(40, size=n), rng.integers(200, size=n)
    chance = np.where(score < 100, 0.02, 0.98) * 0.9 + 0.1 * (country % 2)
    action = (rng.random(n) < chance).astype(int)
    reward = action * np.where(country % 3, 0.5, -0.5) + rng.normal(size=n)
    propensity = np.where(action, chance, 1 - chance)
    columns = {
        "country": country,
        "score": score,
        "weight": 1 / propensity,
        "minutes": rng.poisson(np.exp(3 + action + 0.2 * reward)),
        "basket": np.round(30 * reward + 200 * action),
        "opened": action * rng.integers(60, size=n),
        "read": np.where(action, rng.integers(60, size=n), np.nan),
        "price": rng.permutation(80)[2 * country + action],
        "creative": 50 * action + rng.integers(50, size=n),
        "item": rng.permutation(200)[100 * action + rng.integers(100, size=n)],
        "subject": np.where(action, "Save 20% today", "Hello"),
        "tags": [[1, 2]] * n,
        "extra": [{"a": 1}] * n,
        "mixed": [1, "a", None, 2.5, START, b"x"] * (n // 6),
    }
    return pd.DataFrame({"action": action, "propensity": propensity, "reward": reward, **columns})


def catalogue(rng):
    log = plain(rng, 6_000, chances=[1 / 120] * 120)
    item = log["action"]
    price = rng.random(120).round(3)[item]
    return log.assign(
        sku=item * 7 % 120, price=price, shelf=item % 30, reward=price * (log["x"] > 0)
    )


def labelled(rng):
    """Few contexts, so rows are identical by chance; the reward and context give the action."""
    log = plain(rng, 6_000).assign(x=rng.integers(100, size=6_000))
    return log.assign(reward=log["action"] == log["x"] % 2, channel=log["action"] + 5)


NO_UNITS = {
    "lookalikes": (lookalikes, {}),
    "lookalikes, estimated": (lookalikes, {"propensity": "estimate", "features": ["score"]}),
    "properties of many actions": (catalogue, {}),
    "identical by chance": (labelled, {}),
    "sorted by action": (lambda r: plain(r, 6_000).sort_values(["action", "reward"]), {}),
    "returning, drawn afresh": (lambda r: people(r, sticky=0), {}),
    "opted out": (people, {"unit": "none"}),
}


def evaluate(log, **options):
    return ope_lib.evaluate(log.reset_index(drop=True), policies={"new": "always:1"}, **options)


@pytest.mark.parametrize("form", UNITS)
def test_a_shared_draw_gives_the_unit(form):
    make, options, unit = UNITS[form]
    result = evaluate(make(np.random.default_rng(0)), **options)
    assert result.unit == unit
    assert any(repr(unit) in note and "--unit none" in note for note in result.notes)


@pytest.mark.parametrize("form", NO_UNITS)
def test_what_only_goes_with_the_action_is_no_unit(form):
    make, options = NO_UNITS[form]
    assert evaluate(make(np.random.default_rng(0)), **options).unit is None


def test_a_found_unit_gives_the_interval_of_a_named_one():
    log = people(np.random.default_rng(1))
    found, named = evaluate(log), evaluate(log, unit="kunde")
    assert found.policy("new").lift == named.policy("new").lift
    assert found.rows.units == log["kunde"].nunique()


def test_a_draw_for_each_of_four_days_is_too_few():
    log = switchback(np.random.default_rng(3), 1_440, 4)
    policy = evaluate(log, time="at").policy("new")
    assert policy.verdict == "unreliable"
    assert any("of at'" in reason for reason in policy.reasons)


def test_a_column_that_one_file_lacks_is_passed_over(tmp_path):
    log = people(np.random.default_rng(0))
    log[:2_000].to_csv(tmp_path / "a.csv", index=False)
    log[2_000:].drop(columns="country").to_csv(tmp_path / "b.csv", index=False)
    assert ope_lib.evaluate(tmp_path / "*.csv", policies={"new": "always:1"}).unit == "kunde"


@pytest.mark.parametrize("name", ["user_pseudo_id", "distinct_id", "Subject", "participant"])
def test_more_names_for_a_person(name):
    log = people(np.random.default_rng(0), sticky=0).rename(columns={"kunde": name})
    assert evaluate(log).unit == name


def test_binary_ids_in_parquet(tmp_path):
    log = people(np.random.default_rng(0), 200, spell=lambda ids: [bytes([n, 255]) for n in ids])
    log.to_parquet(tmp_path / "log.parquet")
    assert ope_lib.evaluate(tmp_path / "log.parquet", policies={"new": "always:1"}).unit == "kunde"


def test_rows_with_one_cost_are_no_copies_if_another_outcome_differs():
    random = np.random.default_rng(0)
    log = pd.DataFrame({"action": random.choice(["large", "small"], 6000), "propensity": 0.5})
    log["cost"] = random.integers(50, 2000, 6000) * np.where(log.action == "large", 1e-4, 1e-5)
    log["seconds"] = random.gamma(4, size=6000)
    assert ope_lib.evaluate(log, {"new": "always:small"}, reward=["cost", "seconds"]).unit is None
