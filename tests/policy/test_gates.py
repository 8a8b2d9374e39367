from itertools import product

import numpy as np
import pytest

from carbonbench.policy.calibration import (
    AnalyticCalibrator,
    FixedCalibrator,
    PacBayesCalibrator,
    ThresholdCalibrator,
)
from carbonbench.policy.oracles import oracle, split_half_oracle
from carbonbench.policy.proxy import fit_weights, terms, weights_of
from carbonbench.policy.rules import Analytic, Constants, Evidence, Fixed, Mixture, Threshold
from carbonbench.policy.settings import Aim
from carbonbench.policy.trials import Trials
from carbonbench.stats.auc import auc
from carbonbench.stats.settings import Proxy


def trials(score, loss, cost, weights=None, retrieved=0, rank=0, size=4, fits=(np.nan, np.nan)):
    loss = np.array(loss, dtype=float)
    n = len(loss)

    def full(values):
        return np.broadcast_to(np.array(values, dtype=float), loss.shape)

    sizes = np.broadcast_to(np.array(size, dtype=float), n)
    evidence = Evidence(
        np.array(score, dtype=float).reshape(n, -1), sizes, np.arange(n), *map(full, fits)
    )
    weights = np.ones(n) if weights is None else np.array(weights)
    costs = full(cost), 0.8 * full(cost)
    return Trials(evidence, weights / weights.sum(), loss, *costs, full(retrieved), full(rank))


def random_trials(seed, n=14):
    rng = np.random.default_rng(seed)
    cost = np.array([1, 3, 8]) + rng.uniform(0, 1, (n, 3))
    loss = rng.uniform(0, 1, (n, 3)) * [1, 0.8, 0.5]
    return trials(rng.integers(8, size=n), loss, cost, rng.uniform(1, 3, n))


def means(dev, rule):
    outcome = dev.following(rule)
    return dev.mean(outcome.cost), dev.mean(outcome.loss)


def every_threshold_rule(dev):
    cuts = [-1, *np.unique(dev.evidence.score)]
    return [Threshold(tau=t, below=a, above=b) for t, a, b in product(cuts, range(3), range(3))]


def worked_rule(lam, pairs):
    """The constants of the worked examples: c = 1, sigma^2 d = 1, s = 10 and Retr = L."""
    retrieved, rank = np.array(pairs, dtype=float).T
    parts = {"retrieved": retrieved, "rank": rank, "steps": np.full(len(rank), 10.0)}
    found = terms(parts | {"pool": retrieved, "demonstrations": 0 * rank}, "L")
    return Analytic(
        lam=lam,
        actions=list(range(len(pairs))),
        costs=found @ weights_of(Proxy(alpha=0.5, beta=0.1, gamma=0.5)),
        constants=Constants(estimation=1 * 0.25 * 4, shift=1, tuned_shift=1),
        retrieved=retrieved,
        ranks=rank,
    )


@pytest.mark.parametrize(
    ("lam", "u", "chosen", "objective"),
    [
        (0.01, 0.01, (6, 0), 17 / 100),
        (0.01, 0.25, (6, 5), 13 / 50),
        (0.1, 0.25, (0, 0), 1 / 2),
        (0.1, 0.9, (0, 3), 17 / 20),
    ],
)
def test_the_analytic_gate_gives_the_worked_examples(lam, u, chosen, objective):
    pairs = list(product(range(17), range(9)))[::-1]
    rule, evidence = worked_rule(lam, pairs), trials([u], [[0]], 0).evidence
    (action,) = rule.choose(evidence)
    assert pairs[action] == chosen
    assert rule.objectives(evidence)[0, action] == pytest.approx(objective, abs=1e-9)


def test_the_closed_forms_give_the_worked_examples_choices():
    constants = worked_rule(0.01, [(0, 0)]).constants
    assert [constants.best_retrieved(4, lam) for lam in (0.01, 0.1)] == pytest.approx([6, 0])
    assert constants.best_rank(0.25, 0.01) == pytest.approx(5)
    assert constants.best_rank(0.9, 0.1) == pytest.approx(3)


def test_peft_beats_icl_over_the_worked_threshold():
    rule = worked_rule(0.02, [(6, 0), (0, 4)])
    tau = rule.constants.break_even(4, 6, 4, 0.02 * (rule.costs[1] - rule.costs[0]))
    assert tau == pytest.approx(11 / 75, abs=1e-9)
    evidence = trials([tau - 1e-9, tau + 1e-9], [[0], [0]], 0).evidence
    assert rule.choose(evidence).tolist() == [0, 1]


def test_the_analytic_constants_are_recovered_from_dev():
    rng = np.random.default_rng(0)
    truth = Constants(floor=-0.02, estimation=0.9, shift=0.7, tuned_shift=0.3)
    score, size = rng.uniform(0.1, 1, 40), rng.integers(4, 12, 40)
    retrieved, rank = np.array([0.0, 8, 0, 8]), np.array([0.0, 0, 2, 4])
    dev = trials(score, truth.loss(score, size, retrieved, rank), 1, None, retrieved, rank, size)
    found = AnalyticCalibrator(dev, range(4)).constants
    assert found.model_dump() == pytest.approx(truth.model_dump())


@pytest.mark.parametrize(("seed", "lam"), list(product(range(4), [0, 0.03, 1])))
def test_the_threshold_is_the_best_of_every_cut_and_pair_of_actions(seed, lam):
    dev = random_trials(seed)
    found = ThresholdCalibrator(dev, range(3)).rule_for(Aim("lambda", lam))
    best = min(np.dot(means(dev, rule), [lam, 1]) for rule in every_threshold_rule(dev))
    assert np.dot(means(dev, found), [lam, 1]) == pytest.approx(best)


def test_the_cut_lies_between_two_scores_and_never_and_always_are_tried():
    dev = trials([1, 2, 4, 5], [[0.1, 0.1], [0.1, 0.1], [0.9, 0.1], [0.9, 0.1]], [1, 11])
    calibrator = ThresholdCalibrator(dev, [0, 1])
    # At lambda 0, always tuning is as accurate, and the tie goes to the cheaper.
    for lam in (0, 0.01):
        assert calibrator.best(lam, [0, 1]) == Threshold(tau=3, below=0, above=1)
    assert calibrator.best(0.1, [0, 1]) == Fixed(action=0)
    always = trials([1, 2], [[0.9, 0.1]] * 2, [1, 11])
    assert ThresholdCalibrator(always, [0, 1]).best(0.01, [0, 1]) == Fixed(action=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_mixture_meets_a_mean_budget_exactly_and_no_other_does_better(seed):
    from scipy.optimize import linprog

    dev, budget = random_trials(seed), 4.2
    rule = ThresholdCalibrator(dev, range(3)).rule_for(Aim("mean_budget", budget))
    assert isinstance(rule, Mixture)
    cost, loss = np.dot(
        [1 - rule.share, rule.share], [means(dev, rule.cheap), means(dev, rule.dear)]
    )
    costs, losses = np.transpose([means(dev, other) for other in every_threshold_rule(dev)])
    best = linprog(losses, [costs], [budget], [np.ones(len(costs))], [1])
    assert (cost, loss) == pytest.approx((budget, best.fun))


def test_a_mixture_is_drawn_from_the_episodes_seeds():
    rule = Mixture(cheap=Fixed(action=0), dear=Fixed(action=1), share=0.3)
    evidence = trials(np.zeros(4000), np.zeros((4000, 2)), 0).evidence
    assert rule.choose(evidence).mean() == pytest.approx(0.3, abs=0.025)


def test_budgets_that_nothing_meets_or_that_do_not_bind():
    calibrator = FixedCalibrator(trials([0, 0], [[0.5, 0.1]] * 2, [[2, 4], [2, 8]]), [0, 1])
    assert calibrator.rule_for(Aim("mean_budget", 1.9)) is None
    assert calibrator.rule_for(Aim("hard_budget", 1.9)) is None
    assert calibrator.rule_for(Aim("mean_budget", 2)) == Fixed(action=0)
    assert calibrator.rule_for(Aim("mean_budget", 7)) == Fixed(action=1)
    # Its mean is within 7, and one of its episodes is not.
    assert calibrator.rule_for(Aim("hard_budget", 7)) == Fixed(action=0)
    assert calibrator.rule_for(Aim("hard_budget", 8)) == Fixed(action=1)


def test_pac_bayes_follows_its_bound_and_pays_for_every_candidate():
    fits = [np.nan, 0.1, 0.0], [np.nan, 2.0, 40.0]
    dev = trials([0.2, 0.9], np.zeros((2, 3)), [1, 10, 20], size=8, fits=fits)
    calibrator = PacBayesCalibrator(dev, range(3), variance=0.5)
    rule = calibrator.rule_for(Aim("lambda", 0.01))
    slack = np.sqrt((np.array([0, 2, 40]) + np.log(20)) / 16)
    assert rule.objectives(dev.evidence)[0] == pytest.approx(np.add(slack, [0.21, 0.2, 0.2]))
    outcome = dev.following(rule)
    assert outcome.shares.argmax(axis=1).tolist() == [0, 1]
    assert outcome.cost == pytest.approx([1 + 8 + 16, 10 + 16])
    assert calibrator.rule_for(Aim("hard_budget", 25)).actions == [0, 1]


def test_only_the_optimistic_oracle_gains_from_noise():
    rng = np.random.default_rng(0)
    first, second = (trials(np.zeros(3000), rng.integers(2, size=(3000, 2)), 0) for _ in "ab")
    whole, aim = trials(np.zeros(3000), (first.loss + second.loss) / 2, 0), Aim("lambda", 0)
    honest = split_half_oracle((first, second), np.full(3000, 0.5), [0, 1], aim)
    assert oracle(whole, [0, 1], aim).loss.mean() == pytest.approx(5 / 16, abs=0.02)
    assert honest.loss.mean() == pytest.approx(0.5, abs=0.02)


def test_the_oracle_spends_a_mean_budget_where_it_gains_most():
    test = trials([0] * 3, [[0.9, 0.1], [0.5, 0.1], [0.2, 0.1]], [0, 6])
    outcome = oracle(test, [0, 1], Aim("mean_budget", 3))
    assert outcome.shares[:, 1] == pytest.approx([1, 0.5, 0])


PARTS = {"retrieved": 4, "pool": 16, "demonstrations": 10, "rank": 2, "steps": 5, "comm_bytes": 7}


@pytest.mark.parametrize(
    ("retr", "search"), [("L", 4), ("m", 16), ("m+L", 20), ("m*L", 64), ("L*log(m)", 16)]
)
def test_the_proxy_charges_each_demonstration_and_no_search_without_retrieval(retr, search):
    parts = {name: np.array([value, value], dtype=float) for name, value in PARTS.items()}
    parts["retrieved"][1] = 0
    assert terms(parts, retr).tolist() == [[10, 10, search, 7, 5], [10, 10, 0, 7, 5]]


def test_the_proxys_weights_are_recovered_from_measured_costs():
    found = np.random.default_rng(0).uniform(0, 10, (50, 5)) * [1, 1, 1, 0, 1]
    fit = fit_weights(found, 3 + found @ [0.2, 0.01, 0, 0, 0.5], "L")
    assert weights_of(fit.proxy) == pytest.approx([0.2, 0.01, 0, 0, 0.5], abs=1e-9)
    assert (fit.constant, fit.r_squared, fit.identified) == pytest.approx((3, 1, True))
    found[:, 1] = 8 * found[:, 4]  # one rank alone
    assert not fit_weights(found, found[:, 4], "L").identified


def test_auc_agrees_with_counting_weighted_pairs():
    rng = np.random.default_rng(0)
    scores, positive, weights = rng.integers(5, size=30), rng.random(30) < 0.4, rng.random(30)
    wins = (1 + np.sign(scores[positive, None] - scores[~positive])) / 2
    pairs = np.outer(weights[positive], weights[~positive])
    assert auc(scores, positive, weights) == pytest.approx(np.average(wins, weights=pairs))
    assert auc(scores, scores >= 0, weights) is None
