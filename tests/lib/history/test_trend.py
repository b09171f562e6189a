import io

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import ope_lib
from ope_lib.history import sequences
from ope_lib.history.records import Record
from ope_lib.history.views import print_trend, summary, trend_markdown
from ope_lib.result_fields import Check
from tests.nights import midnight, night, run, trend, write_night, write_study


def history(folder, logs, **options):
    for log in logs:
        write_night(folder, log)
    served = write_study(folder, **options)
    run(served, *range(len(logs)))
    return served


def width(interval):
    return interval.high - interval.low


def test_the_first_look_is_3_66_standard_errors_wide():
    deviations = np.tile([1.0, -1.0], 50_000)
    interval = sequences.asymptotic(0, deviations, 1, 1, 0.95)
    assert interval.high / np.linalg.norm(deviations) == pytest.approx(3.656, abs=1e-3)


@pytest.mark.parametrize("exact", [False, True])
def test_a_sequence_rarely_ever_misses_a_mean_that_drifts(exact):
    random, missed = np.random.default_rng(0), 0
    for _ in range(200):
        means = 0.1 * np.sin(np.arange(30) / 5)
        gains = random.poisson(1 + means[:, None], (30, 256)) - 1.0
        truth = means.cumsum() / np.arange(1, 31)
        if exact:
            wealth = np.cumsum([sequences.wealth_by_stake(row, np.ones(256)) for row in gains], 0)
            lows = [sequences.least_mean(w, 256 * k, 0.025) for k, w in enumerate(wealth, 1)]
        else:
            sums = enumerate(gains.cumsum(0), 1)
            lows = [sequences.asymptotic(s.sum(), s, 256 * k, k, 0.95).low for k, s in sums]
        missed += (lows > truth).any()
        assert truth[-1] - lows[-1] < 0.1
    assert missed <= 5


def test_windows_add_up_to_the_whole_log(tmp_path):
    logs = [night(day, rows, seed=1) for day, rows in enumerate([500, 900, 700])]
    (series,) = trend(history(tmp_path, logs, estimator="ips")).series
    whole = ope_lib.evaluate(pd.concat(logs), {"b": "always:B"}, estimator="ips")
    lift = whole.metrics["reward"].policies["b"].lift
    assert series.lift.point == pytest.approx(lift.point)
    assert 1.4 < width(series.lift) / width(lift) < 1.9
    assert (series.method, series.verdict) == ("asymptotic", "better")


def test_users_who_repeat_themselves_each_night_add_no_confidence(tmp_path):
    first = night(0, 2000).assign(user_id=np.arange(2000))
    logs = [first.assign(time=first.time + pd.Timedelta(days=day)) for day in range(4)]
    points = trend(history(tmp_path, logs, reward_range=[0, 1])).series[0].points
    assert width(points[-1].so_far) > 0.8 * width(points[0].so_far)
    apart = write_study(tmp_path, "apart", unit="none")
    run(apart, 0)
    assert width(points[0].so_far) == pytest.approx(width(trend(apart).series[0].lift), rel=0.2)


def test_bounded_rewards_get_the_exact_sequence(tmp_path):
    logs = [night(day).assign(reward=lambda log: 10 * log.reward - 3) for day in range(4)]
    (series,) = trend(history(tmp_path, logs, reward_range=[-3, 7])).series
    log = pd.concat(logs)
    assert series.lift.point == pytest.approx(
        ((2 * (log.action == "B") - 1) * (log.reward + 3)).mean()
    )
    assert (series.method, series.verdict) == ("exact", "better")
    assert series.lift.low < 1 < series.lift.high < 1.8


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("goals")
    logs = [night(day).assign(wait=lambda log: log.reward) for day in range(5)]
    history(folder, logs, reward=["reward", "wait"], policies={"b": "always:B", "a": "always:A"})
    return folder


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({}, "better"),
        ({"lower_is_better": "reward"}, "worse"),
        ({"min_lift": 0.09}, "inconclusive"),
        ({"guardrails": "wait", "lower_is_better": "wait"}, "inconclusive"),
        ({"guardrails": {"wait": 0.5}, "lower_is_better": "wait"}, "better"),
        ({"guardrails": "age"}, "inconclusive"),
    ],
)
def test_the_studys_goals_carry_over(folder, options, verdict):
    assert trend(write_study(folder, **options)).series[0].verdict == verdict


def test_more_candidates_widen_each_sequence(folder):
    alone = trend(write_study(folder)).series[0]
    a, b = trend(write_study(folder, policies={"b": "always:B", "a": "always:A"})).series
    assert width(b.lift) > width(alone.lift) and (b.verdict, a.verdict) == ("better", "worse")


def test_an_unreliable_window_adds_no_confidence(tmp_path):
    broken = night(3, lift=0.4).assign(propensity=0.1)
    served = history(tmp_path, [*(night(day, lift=0) for day in range(3)), broken])
    (series,) = trend(served).series
    assert [point.verdict for point in series.points][-1] == "unreliable"
    assert series.verdict == "inconclusive" and "Unreliable windows" in series.reasons[-1]
    assert series.lift.point == series.points[-2].so_far.point
    assert series.lift.low <= series.points[-2].so_far.low


def test_mostly_unreliable_windows_give_no_verdict(tmp_path):
    logs = [night(0, lift=0.3), *(night(day).assign(propensity=0.1) for day in (1, 2))]
    assert trend(history(tmp_path, logs)).series[0].verdict == "unreliable"


def test_slightly_wrong_propensities_do_not_add_up_to_a_lift(tmp_path):
    logs = [night(day, 1500, lift=0) for day in range(16)]
    logs = [log.assign(propensity=np.where(log.action == "B", 0.475, 0.525)) for log in logs]
    (series,) = trend(history(tmp_path, logs, estimator="ips")).series
    assert series.verdict == "unreliable"
    assert series.lift.low > 0 and "mean weight" in series.reasons[0]


def test_empty_windows_do_not_push_a_failed_one_out_of_the_trend(tmp_path):
    served = history(tmp_path, [night(0)])
    failure = Check(name="rewards", status="fail", message="Some are empty.")
    for day in range(1, 70):
        found = {"status": "empty"} if day > 1 else {"status": "failed", "findings": [failure]}
        served.store.add(Record(window=served.calendar.holding(midnight(day)), **found))
    page = trend_markdown(trend(served))
    assert "2026-03-02, fail" in page and "From 2026-03-03 to 2026-05-09: 68 empty" in page


def test_the_views_lead_with_the_verdict_and_keep_names_as_text(tmp_path):
    name = "[red]<b>|x"
    found = trend(history(tmp_path, [night(0), night(1)], policies={name: "always:B"}))
    print_trend(found, Console(file=(screen := io.StringIO())))
    assert screen.getvalue().startswith(f"{name}: Take it to an A/B test.")
    assert f"{name} on reward: better over 2 windows" in screen.getvalue()
    assert "asymptotic" in screen.getvalue()
    page = trend_markdown(found)
    assert "<b>" not in page and page.count("data:image/svg+xml") == 2 and "2026-03-02" in page


def test_the_history_prints_names_that_the_terminal_cannot_encode(tmp_path):
    write_night(tmp_path, night(0))
    run(served := write_study(tmp_path, policies={"é": "always:B"}), 0)
    file = io.TextIOWrapper(io.BytesIO(), "ascii")
    print_trend(trend(served), Console(file=file))
    file.seek(0)
    assert file.readline().startswith(r"\xe9: ")


def slow_b(day):
    """Always B clicks more, and waits 130 where production waits 115."""
    log = night(0).assign(time=night(day).time)  # alike, so that no lift varies by chance
    return log.assign(wait=np.where(log.action == "B", 130, 100) + log.age % 5 - 2)


def test_the_history_gives_one_step_for_all_metrics(tmp_path):
    goals = {"reward": ["reward", "wait"], "lower_is_better": "wait"}
    found = trend(history(tmp_path, list(map(slow_b, range(3))), **goals))
    assert found.next_steps["b"].kind == "trade_off"
    assert summary(found)[0].startswith("b: Do not deploy it unless the gain is worth the loss.")
    within = trend(write_study(tmp_path, guardrails={"wait": "<=200"}))
    assert within.next_steps["b"].kind == "test" and "guardrail: no objection" in summary(within)[2]
    close = trend(write_study(tmp_path, min_lift=0.09))
    assert close.next_steps["b"].kind == "log_more"


def test_an_unreliable_window_cannot_bring_a_guardrail_within_its_limit(tmp_path):
    logs = [*map(slow_b, range(3)), slow_b(3).assign(propensity=0.25, wait=90)]
    found = trend(history(tmp_path, logs, guardrails={"wait": "<=120"}))
    assert found.series[1].value.point == pytest.approx(130, abs=0.5)
    assert [each.standing for each in found.series] == ["held back", "harmed"]
    assert found.next_steps["b"].kind == "reject"
