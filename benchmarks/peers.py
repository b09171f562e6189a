"""The same studies through obp and vw-estimators. Runs in their environment, not in ours.

python -m benchmarks.peers record > tests/fixtures/peers.json
"""

import json
import sys
import time
from contextlib import suppress

import numpy as np
from obp import ope
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from benchmarks import peer_cases
from ope_lib.simulate.worlds import World

STANDARD = {
    "dm": ope.DirectMethod,
    "ips": ope.InverseProbabilityWeighting,
    "snips": ope.SelfNormalizedInverseProbabilityWeighting,
    "dr": ope.DoublyRobust,
    "sndr": ope.SelfNormalizedDoublyRobust,
}
SINGLE = STANDARD | {
    "clipped-ips": ope.InverseProbabilityWeighting,
    "clipped-dr": ope.DoublyRobust,
    "switch-dr": ope.SwitchDoublyRobust,
    "dros": ope.DoublyRobustWithShrinkage,
    "subgaussian-ips": ope.SubGaussianInverseProbabilityWeighting,
    "subgaussian-dr": ope.SubGaussianDoublyRobust,
    "replay": ope.ReplayMethod,
}
LOGGERS = {
    "naive-ips": ope.MultiLoggersNaiveInverseProbabilityWeighting,
    "naive-dr": ope.MultiLoggersNaiveDoublyRobust,
    "balanced-ips": ope.MultiLoggersBalancedInverseProbabilityWeighting,
    "balanced-dr": ope.MultiLoggersBalancedDoublyRobust,
    "weighted-ips": ope.MultiLoggersWeightedInverseProbabilityWeighting,
    "weighted-dr": ope.MultiLoggersWeightedDoublyRobust,
}
SLATES = {
    "sips": ope.SlateStandardIPS,
    "snsips": ope.SelfNormalizedSlateStandardIPS,
    "iips": ope.SlateIndependentIPS,
    "sniips": ope.SelfNormalizedSlateIndependentIPS,
    "rips": ope.SlateRewardInteractionIPS,
    "snrips": ope.SelfNormalizedSlateRewardInteractionIPS,
}
KERNEL = {
    "kernel-ips": ope.KernelizedInverseProbabilityWeighting,
    "kernel-snips": ope.KernelizedSelfNormalizedInverseProbabilityWeighting,
    "kernel-dr": ope.KernelizedDoublyRobust,
}
MODELS = {"boosting": HistGradientBoostingClassifier, "logistic": LogisticRegression}


def obp_calls(study):
    """Each of obp's estimators for the study, with the arguments that it takes."""
    log = study["log"]
    logged = {name: log[name].to_numpy() for name in ("action", "reward")}
    logged["pscore"] = log["propensity"].to_numpy()
    if study.get("continuous"):
        inputs = {
            "action_by_behavior_policy": logged.pop("action"),
            "action_by_evaluation_policy": log["proposed"].to_numpy(),
            "estimated_rewards_by_reg_model": study["predictions"],
        }
        return {
            f"{name}:1.5": (kind(study["kernel"], 1.5), logged | inputs)
            for name, kind in KERNEL.items()
        }
    if "slate" in study:
        return slate_calls(study)
    inputs = logged | {
        "action_dist": study["policies"]["new"][:, :, None],
        "estimated_rewards_by_reg_model": study["predictions"][:, :, None],
    }
    calls = {name: (kind(), inputs) for name, kind in STANDARD.items()}
    for name in study["estimators"]:
        family, _, parameter = name.partition(":")
        if family in SINGLE:
            calls[name] = (
                SINGLE[family](**({"lambda_": float(parameter)} if parameter else {})),
                inputs,
            )
        elif family in LOGGERS:
            calls[name] = LOGGERS[family](), inputs | strata(study)
        else:
            kinds = study["action_features"]["kind"].to_numpy()
            embedding = {
                "action_embed": kinds[logged["action"], None],
                "p_e_a": np.eye(kinds.max() + 1)[kinds][:, :, None],
                "pi_b": study["loggers"]["production"][:, :, None],
                "context": log.filter(regex="^x").to_numpy(),
            }
            calls[name] = (
                ope.MarginalizedInverseProbabilityWeighting(len(kinds)),
                inputs | embedding,
            )
    return calls


def strata(study):
    log = study["log"]
    shares = log["logger"].value_counts(normalize=True)
    mixture = sum(shares[name] * policy for name, policy in study["loggers"].items())
    return {
        "stratum_idx": (log["logger"] == "near").to_numpy(int),
        "pscore_avg": mixture[np.arange(len(log)), log["action"]],
    }


def slot_chances(study):
    """The logger's and the candidate's probability of each slot: slates × slots."""
    log = study["log"]
    chosen = study["policies"]["new"][np.arange(len(log)), log["action"]]
    return log["propensity"].to_numpy().reshape(-1, 3), chosen.reshape(-1, 3)


def slate_calls(study):
    log, candidate = study["log"], study["policies"]["new"]
    inputs = {
        "slate_id": log["slate"].to_numpy(),
        "reward": log["reward"].to_numpy(),
        "position": log["position"].to_numpy() - 1,
    }
    for prefix, slots in zip(("", "evaluation_policy_"), slot_chances(study), strict=True):
        inputs[f"{prefix}pscore"] = np.repeat(slots.prod(1), 3)
        inputs[f"{prefix}pscore_item_position"] = slots.ravel()
        inputs[f"{prefix}pscore_cascade"] = slots.cumprod(1).ravel()
    calls = {name: (kind(3), inputs) for name, kind in SLATES.items()}
    model = {
        "action": log["action"].to_numpy(),
        "q_hat": study["predictions"].ravel(),
        "evaluation_policy_action_dist": candidate.ravel(),
    }
    return calls | {
        "cascade-dr": (ope.SlateCascadeDoublyRobust(3, candidate.shape[1]), inputs | model)
    }


def vw_estimates(study):
    from estimators.bandits import cressieread
    from estimators.slates import pseudo_inverse

    log = study["log"]
    if "slate" in study:
        estimator, rewards = pseudo_inverse.Estimator(), log.groupby("slate")["reward"].sum()
        for logged, chosen, reward in zip(*slot_chances(study), rewards, strict=True):
            estimator.add_example(list(logged), reward, list(chosen))
        return {"pseudo-inverse": estimator.get()}
    if study.get("continuous"):
        return {}
    estimator = cressieread.Estimator()
    for row, chances in zip(log.itertuples(), study["policies"]["new"], strict=True):
        estimator.add_example(row.propensity, row.reward, chances[row.action])
    return {"cressie-read": estimator.get()}


def record():
    return {
        case: {
            name: float(estimator.estimate_policy_value(**inputs))
            for name, (estimator, inputs) in obp_calls(study).items()
        }
        | vw_estimates(study)
        for case, study in peer_cases.small_cases().items()
    }


def time_family(family, rows):
    calls = obp_calls(peer_cases.FAMILIES[family](int(rows)))
    start = time.perf_counter()
    for estimator, inputs in calls.values():
        estimator.estimate_policy_value(**inputs)
        with suppress(TypeError):  # obp's interval for balanced IPS fails, and so costs it nothing
            estimator.estimate_interval(**inputs, n_bootstrap_samples=100, random_state=0)
    return time.perf_counter() - start


def time_evaluation(model, rows, actions):
    """Cross-fit if a model is named, then the five estimators with intervals."""
    draw = World(int(rows), int(actions)).draw(0)
    log, count = draw.log, int(actions)
    feedback = {
        "n_rounds": len(log),
        "n_actions": count,
        "context": log.filter(regex="^x").to_numpy(),
        "action": log["action"].to_numpy(),
        "reward": log["reward"].to_numpy(),
        "pscore": log["propensity"].to_numpy(),
        "position": None,
    }
    start = time.perf_counter()
    predictions = draw.expected_reward[:, :, None]
    if model in MODELS:
        regression = ope.RegressionModel(MODELS[model](random_state=0), count)
        logged = (feedback[name] for name in ("context", "action", "reward"))
        predictions = regression.fit_predict(*logged, n_folds=3, random_state=0)
    evaluation = ope.OffPolicyEvaluation(feedback, [kind() for kind in STANDARD.values()])
    evaluation.summarize_off_policy_estimates(
        draw.candidate[:, :, None], predictions, random_state=0
    )
    return time.perf_counter() - start


if __name__ == "__main__":
    task = {"record": record, "family": time_family, "evaluation": time_evaluation}[sys.argv[1]]
    print(json.dumps(task(*sys.argv[2:]), indent=1))
