"""Real results of every kind that a view has to show."""

from functools import cache
from itertools import cycle

import numpy as np
import pandas as pd

import ope_lib
from ope_lib.simulate.examples import banners, journeys

HOSTILE = [
    "<script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    "[link](/x) **bold** `code` a|b _c_ ~~d~~",
    "$\\frac{1}{0$ &amp; {{ 7*7 }} www.example.invalid",
    "[red]\x1b[2Jred[/red]\u202e\n# :smile:",
    "新しいバナー Ёж سلام 🎉",
]


def log(rows=6000):
    return banners(rows, seed=1).log


def evaluate(frame, policies, **options):
    options = {"action": "banner", "reward": "click", "reward_model": "linear"} | options
    return ope_lib.evaluate(frame, policies, **options)


@cache
def usual():
    features = ["age", "device", "basket"]
    policies = {"personal": "probs:p_"}
    return evaluate(log(), policies, name="usual", features=features, segment="device", time="time")


@cache
def four_verdicts():
    frame = log().assign(p_video=0.0)
    policies = {
        "video": "always:video",
        "no_banner": "always:none",
        "shipping": "always:free_shipping",
        "personal": "probs:p_",
    }
    actions = [*frame.banner.unique(), "video"]
    return evaluate(frame, policies, name="four", actions=actions, segment="device")


@cache
def unreliable():
    frame = log()
    frame["propensity"] /= 2
    return evaluate(frame, {"personal": "probs:p_"}, name="unreliable", segment="device")


@cache
def failed_gate():
    frame = log(200)
    frame.loc[[3, 9], "propensity"] = 35.0
    return ope_lib.validate(frame, name="failed", action="banner", reward="click")


@cache
def gate_alone():
    return ope_lib.validate(log(200), name="alone", action="banner", reward="click")


@cache
def estimated():
    policies, features = {"personal": "probs:p_"}, ["age", "device", "basket"]
    options = {"propensity": "estimate", "propensity_model": "linear", "features": features}
    return evaluate(log(), policies, name="estimated", **options)


@cache
def every_option():
    """Revenue in millions, a rate of 0.03% and a cost, against a named baseline."""
    frame, rng = log(60_000), np.random.default_rng(0)
    frame["revenue"] = frame.click * rng.gamma(4, 1e7, len(frame))
    frame["complaint"] = (rng.random(len(frame)) < 0.0003).astype(int)
    frame["latency"] = rng.normal(200, 20, len(frame)) + 30 * (frame.banner == "sale")
    frame.loc[:6, "propensity"] = 0
    return evaluate(
        frame,
        {"personal": "probs:p_", "sale": "always:sale", "even": "uniform", "off": "always:none"},
        name="options",
        reward="revenue",
        guardrails={"complaint": None, "latency": 15},
        lower_is_better=["complaint", "latency"],
        min_lift=1_500_000,
        baseline="off",
        estimators=["switch-dr", "clipped-ips:2"],
        drop_invalid=True,
        segment="age",
    )


@cache
def hostile():
    frame, rng = log(3000), np.random.default_rng(0)
    frame["banner"] = frame.banner.map(dict(zip(frame.banner.unique(), HOSTILE[2:], strict=True)))
    frame[HOSTILE[1]] = rng.choice(HOSTILE, len(frame))
    frame = frame.rename(columns={"click": HOSTILE[3]})
    policies = dict.fromkeys(HOSTILE, "uniform")
    return evaluate(frame, policies, name=HOSTILE[0], reward=HOSTILE[3], segment=HOSTILE[1])


@cache
def crowded():
    """Four candidates, five metrics, four segment columns and a thousand actions."""
    rng, rows = np.random.default_rng(0), 10_000
    items = np.array([f"catalogue/spring-collection/item-{k:04}" for k in range(1000)])
    frame = pd.DataFrame({"banner": rng.choice(items, rows), "propensity": 1e-3})
    frame["time"] = pd.Timestamp("2026-03-02") + pd.to_timedelta(rng.integers(47, size=rows), "h")
    segments = ["country", "shop", "channel", "cohort"]
    metrics = ["click", "cart", "buy", "return", "call"]
    for column in segments:
        frame[column] = [f"{column} with a long name {k}" for k in rng.integers(30, size=rows)]
    for metric in metrics:
        frame[metric] = rng.normal(1, 1, rows)
    policies = {f"ranker_2026_03_learning_rate_0.01_seed_{k}": "uniform" for k in range(4)}
    options = {"reward": metrics[:3], "guardrails": metrics[3:], "segment": segments}
    return evaluate(frame, policies, name="crowded", time="time", **options)


def shop(rows=14_000):
    """Two weeks of four offers. `cheap` wins clicks and loses revenue; `slow` wins both, slowly."""
    rng = np.random.default_rng(0)
    offer = rng.integers(4, size=rows)
    click = rng.random(rows) < np.array([0.15, 0.4, 0.35, 0.35])[offer]
    minutes = pd.to_timedelta(np.arange(rows) * 14 * 24 * 60 // rows, "min")
    return pd.DataFrame(
        {
            "banner": np.array(["plain", "cheap", "slow", "good"])[offer],
            "propensity": 0.25,
            "click": click.astype(int),
            "revenue": click * np.array([20, 8, 20, 20])[offer] * rng.gamma(9, 1 / 9, rows),
            "wait": rng.normal(200, 20, rows) + 40 * (offer == 2),
            "time": pd.Timestamp("2026-03-02") + minutes,
        }
    )


SHOP = {
    "reward": ["click", "revenue"],
    "guardrails": {"wait": 5},
    "lower_is_better": ["wait"],
    "time": "time",
    "timezone": "Europe/Berlin",
}


@cache
def mixed():
    names = ["cheap", "plain", "slow", "good"]
    return evaluate(shop(), {name: f"always:{name}" for name in names}, **SHOP)


def alike(count):
    """Long names that differ only in the middle."""
    specs = cycle(["always:good", "always:cheap", "always:slow", "always:plain", "uniform"])
    long = "ranker_2026_03_gradient_boosted_depth_{:02}_with_calibration_and_price_features"
    return {long.format(k): next(specs) for k in range(count)}


@cache
def many():
    return evaluate(shop(2800), alike(30), **SHOP)


@cache
def spiked():
    """On two days `good` earns 30 more, or 12 less. One row is dated 1970."""
    frame = shop()
    day = frame.time.dt.day
    frame["revenue"] += (frame.banner == "good") * (30 * (day == 13) - 12 * (day == 5))
    frame.loc[77, "time"] = pd.Timestamp("1970-01-01 01:00")
    options = {"reward": "revenue", "time": "time", "timezone": "Europe/Berlin"}
    return evaluate(frame, {"good": "always:good"}, **options)


@cache
def episodes():
    options = {"action": "action", "reward": "order", "episode": "customer", "step": "visit"}
    policies = {"generous": "probs:p_", "never": "always:none"}
    return evaluate(journeys(2400, seed=0).log, policies, **options)


@cache
def learned():
    options = {"action": "banner", "reward": "click", "reward_model": "linear", "budget": 0.03}
    features, cost = ["age", "device", "basket"], {"sale": 0.1}
    return ope_lib.learn(
        log(), features=features, policy_class="tree:2", cost=cost, **options
    ).result


@cache
def two_rows():
    frame = pd.DataFrame({"banner": ["a", "b"], "click": [0, 0], "propensity": 0.5})
    return evaluate(frame, {"new": "always:a"}, name="two")


EVERY_KIND = [
    usual,
    four_verdicts,
    unreliable,
    failed_gate,
    gate_alone,
    estimated,
    every_option,
    hostile,
    crowded,
    two_rows,
    mixed,
    spiked,
    episodes,
    learned,
]
