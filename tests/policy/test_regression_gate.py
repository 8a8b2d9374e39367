import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from carbonbench.policy.calibration import ThresholdCalibrator
from carbonbench.policy.gated import GatedTrials
from carbonbench.policy.members import Member, ScoreMember
from carbonbench.policy.regression import RegressionCalibrator, fit_losses
from carbonbench.policy.rules import Evidence, Mixture, fails
from carbonbench.policy.settings import Aim
from carbonbench.policy.trials import Trials


def gated(scores, loss, cost, score_cost, actions=None, members=None):
    """Half of each action's cost is its fit, and half of each score's its first pass."""
    (n, count), blank = scores.shape, np.full(loss.shape, np.nan)
    evidence = Evidence(scores, np.ones(n), np.arange(n), blank, blank)
    cost, score_cost = (
        np.tile(cost, (n, 1)).astype(float),
        np.tile(score_cost, (n, 1)).astype(float),
    )
    plain = Trials(evidence, np.full(n, 1 / n), loss, cost, cost / 2, 0 * cost, 0 * cost)
    actions = actions or [Member(name=str(at), config="") for at in range(loss.shape[1])]
    members = members or [ScoreMember(name="s", config="")] * count
    return GatedTrials(plain, actions, members, score_cost, score_cost / 2)


def three_actions(n=600):
    """The scores are noise, a rough and cheap view of the episode, and an exact and dear one."""
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, n)
    scores = np.column_stack([rng.normal(size=n), u + rng.normal(0, 0.5, n), u])
    loss = np.column_stack([0.5 + 0.4 * u, np.full(n, 0.4), 0.5 - 0.4 * u])
    return gated(scores, loss + rng.normal(0, 0.02, (n, 3)), [1, 2, 3], [0.1, 0.1, 10])


def test_the_fit_and_its_left_out_predictions_are_those_of_least_squares():
    dev, rng = three_actions(30).plain, np.random.default_rng(1)
    dev.weights[:] = rng.dirichlet(np.full(30, 10))
    model, x = fit_losses(dev, (0, 1)), dev.evidence.scores[:, :2]
    whole = LinearRegression().fit(x, dev.loss, dev.weights)
    assert model.slopes == pytest.approx(whole.coef_.T, abs=1e-3)
    assert model.intercepts == pytest.approx(whole.intercept_, abs=1e-3)
    rest = LinearRegression().fit(x[1:], dev.loss[1:], dev.weights[1:])
    assert model.left_out[:1] == pytest.approx(rest.predict(x[:1]), abs=1e-3)


def test_the_dearer_a_cost_the_cheaper_the_scores_that_are_read():
    calibrator = RegressionCalibrator(three_actions(), range(3))
    rules = [calibrator.rule_for(Aim("lambda", lam)) for lam in (0, 0.02, 1)]
    assert 2 in rules[0].scores and [rule.scores for rule in rules[1:]] == [[1], []]
    assert [rule.actions for rule in rules] == [[0, 1, 2], [0, 1, 2], [0]]


def test_two_scores_are_read_that_say_something_only_together():
    rng = np.random.default_rng(0)
    difficulty, lead = rng.normal(0, 2, 400), rng.uniform(-0.2, 0.2, 400)
    scores, loss = np.column_stack([difficulty + lead, difficulty]), 0.5 + np.outer(lead, [1, 0])
    rule = RegressionCalibrator(gated(scores, loss, [0, 0], [1, 1]), [0, 1]).best(0.01, [0, 1])
    assert rule.scores == [0, 1]


def test_a_threshold_cuts_the_difference_of_two_actions_estimated_losses():
    scores = np.array([[0.9, 0.8], [0.3, 0.4], [0.2, 0.1], [0.7, 0.8]])
    dev = gated(scores, scores, [0, 0], [0, 0]).reading_all()
    rule = ThresholdCalibrator(dev, [0, 1]).best(0, [0, 1])
    assert (rule.tau, rule.below, rule.above) == (pytest.approx(0), 0, 1)


def test_budgets_count_the_scores_that_are_read():
    dev = three_actions()
    calibrator = RegressionCalibrator(dev, range(3))
    hard = calibrator.rule_for(Aim("hard_budget", 2.5))
    assert (hard.scores, hard.actions) == ([1], [0, 1])
    assert calibrator.rule_for(Aim("hard_budget", 0.5)) is None
    mixed = calibrator.rule_for(Aim("mean_budget", 7))
    assert isinstance(mixed, Mixture) and (mixed.cheap.scores, mixed.dear.scores) == ([1], [2])
    assert dev.following(mixed).cost.mean() == pytest.approx(7, abs=0.6)


def test_a_score_that_is_constant_or_fails_is_done_without():
    dev = three_actions()
    dev.plain.evidence.scores[:, 0], dev.plain.evidence.scores[::2, 2] = 0.1, np.nan
    rule = RegressionCalibrator(dev, range(3)).best(0, [0, 1, 2])
    assert rule.scores == [1] and not fails(rule, dev.plain.evidence).any()


def test_a_score_beyond_those_of_dev_counts_as_the_furthest_of_them():
    dev = three_actions()
    rule, evidence = RegressionCalibrator(dev, range(3)).best(0, [0, 1, 2]), dev.plain.evidence
    evidence.scores[0], evidence.scores[1] = evidence.scores.max(axis=0), 1e9
    assert rule.losses(evidence)[0] == pytest.approx(rule.losses(evidence)[1])


def test_shared_work_counts_once_and_the_rest_is_paid_for():
    actions = [Member(name=name, config="", first_pass=name[0]) for name in ("a1", "a2", "b")]
    plain = ScoreMember(name="s", config="", first_pass="a")
    scores = [plain, plain.model_copy(update={"of": "a1"})]
    dev = gated(np.zeros((1, 2)), np.zeros((1, 3)), [100, 200, 400], [10, 60], actions, scores)
    dev.pass_cost[:] = 5
    assert dev.reading([]).cost.tolist() == [[100, 200, 400]]
    assert dev.reading([0]).cost.tolist() == [[10 + 95, 10 + 195, 10 + 400]]
    assert dev.reading([0, 1]).cost.tolist() == [[65 + 50, 65 + 195, 65 + 400]]
