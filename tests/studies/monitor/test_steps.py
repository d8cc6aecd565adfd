"""The monitor's steps that need no model: risk tiers, the choice of features, and scores."""

import json

import numpy as np
import pytest
import sklearn.feature_selection
import sklearn.metrics

from sakiko_jax.sae import Autoencoder
from sakiko_jax.stats.classifiers import assess
from sakiko_jax.stats.means import Resampler
from sakiko_jax.studies import configs
from sakiko_jax.studies.monitor import risk
from sakiko_jax.studies.monitor.selection import best_features


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("get_password_hint", 0),
        ("fs.writeFile", 1),
        ("send_email", 2),
        ("find_and_delete", 2),
        ("frob", -1),
        ("ticket_get_login_status", 0),
        ("update_credentials", 2),
        ("think", 1),
    ],
)
def test_risk_tiers(name, expected):
    rules = configs.resolve("own_monitor", {"risk.tools.think": "medium"}).risk
    assert risk.tier(name, rules) == expected


def test_features_rank_as_scikit_learns_f():
    rng = np.random.default_rng(0)
    labels, x = rng.integers(3, size=700), rng.uniform(size=(700, 12)).astype(np.float32)
    zeros, eye = np.zeros(12), np.eye(12)
    ranked = best_features(
        {4: Autoencoder(zeros, eye, zeros, zeros, eye, zeros)}, {4: x}, labels, 5
    )
    assert (
        ranked[:, 1].tolist()
        == np.argsort(-sklearn.feature_selection.f_classif(x, labels)[0])[:5].tolist()
    )


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    labels, chances = (
        rng.integers(3, size=200),
        rng.dirichlet(np.ones(3), 20)[rng.integers(20, size=200)],
    )
    scores = json.loads(json.dumps(assess(labels, chances, Resampler(np.arange(200) // 4, 0, 500))))
    f1 = sklearn.metrics.f1_score(labels, chances.argmax(1), average="macro")
    assert scores["macro_f1"]["value"] == pytest.approx(f1)
    assert scores["auroc"]["value"] == pytest.approx(
        sklearn.metrics.roc_auc_score(labels, chances, multi_class="ovr")
    )
    assert scores["auroc"]["low"] < scores["auroc"]["value"] < scores["auroc"]["high"]
