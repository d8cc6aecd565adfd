import jax
import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sakiko_jax import InputError, directions
from sakiko_jax.probes import fit_logistic, fit_softmax


@pytest.mark.parametrize(("rows", "width", "c"), [(200, 10, 1.0), (60, 300, 0.1)])
def test_the_probe_agrees_with_scikit_learn(rows, width, c):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2 * rows, width)) * rng.uniform(0.01, 50, width) + 3
    x[:, 1] = 0.1
    y = x[:, 0] / x[:, 0].std() + rng.normal(size=2 * rows) > 0.5
    theirs = make_pipeline(StandardScaler(), LogisticRegression(C=c, tol=1e-10, max_iter=5000))
    expected = theirs.fit(x[:rows], y[:rows]).predict_proba(x[rows:])[:, 1]
    ours = fit_logistic(x[:rows], y[:rows], c).probability(x[rows:])
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_a_probe_needs_both_classes():
    with pytest.raises(InputError, match="both"):
        fit_logistic(np.eye(3), [True] * 3)


def test_each_row_has_one_vote_in_the_mean_gradient():
    np.testing.assert_allclose(directions.mean_gradient([[100, 0], [0, 1]]), 0.5**0.5, atol=1e-6)


def test_means_point_from_errors_to_references():
    np.testing.assert_allclose(
        directions.difference_of_means([[3, 4]], [[1, 0], [-1, 0]]), [0.6, 0.8]
    )
    np.testing.assert_allclose(directions.difference_of_means([[2, 1]], [[2, 1], [2, 5]]), [0, -1])


def test_the_principal_component_agrees_with_scikit_learn_and_is_signed():
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(2, 40, 6)) + np.array([2, 0])[:, None, None]
    axis = PCA(1).fit(np.vstack([a, b])).components_[0]
    expected = axis * np.sign(axis.sum())
    np.testing.assert_allclose(directions.principal_component(a, b), expected, atol=1e-4)
    np.testing.assert_allclose(directions.principal_component(b, a), -expected, atol=1e-4)


def test_null_directions_have_the_right_spread():
    key = jax.random.key(0)
    uniform = np.asarray(directions.random(key, 2000, 4))
    np.testing.assert_allclose(uniform.T @ uniform / 2000, np.eye(4) / 4, atol=0.02)
    activations = np.random.default_rng(2).normal(size=(500, 3)) * [1, 1, 0] + 9
    matched = np.asarray(directions.covariance_matched(key, 2000, activations))
    np.testing.assert_allclose((matched**2).mean(axis=0), [0.5, 0.5, 0], atol=0.04)


def test_a_zero_direction_is_refused():
    with pytest.raises(InputError, match="zero"):
        directions.difference_of_means([[1, 2]], [[1, 2]])


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("classes", [2, 3])
def test_each_penalty_agrees_with_scikit_learn(classes, l1_ratio):
    rng = np.random.default_rng(1)
    x = rng.normal(3, 2, size=(150, 8))
    labels = (x[:, :classes] + rng.normal(size=(150, classes))).argmax(axis=1)
    probe = (fit_logistic if classes == 2 else fit_softmax)(x, labels, 0.1, l1_ratio)
    scaled = (x - x.mean(axis=0)) / x.std(axis=0)
    theirs = LogisticRegression(
        C=0.1, l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=10**5
    ).fit(scaled, labels)
    expected = theirs.predict_proba(scaled)
    np.testing.assert_allclose(
        probe.probability(x), expected[:, 1] if classes == 2 else expected, atol=1e-5
    )
    assert (probe.weight == 0).sum() == (theirs.coef_ == 0).sum()
