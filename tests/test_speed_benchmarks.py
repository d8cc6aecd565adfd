"""The two sides of the repair benchmark do the same work, and stored pieces are not timed again."""

import functools
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "experiments" / "speed")


def test_a_piece_is_computed_once_for_each_key(tmp_path):
    from pieces import Piece

    def result(key, seconds):
        piece = Piece(tmp_path, "piece", [np.array(key)])
        return piece.read_or_compute(lambda: {"seconds": seconds})

    assert result([1], 1.0) == {"seconds": 1.0, "stored": False}
    assert result([1], 2.0) == {"seconds": 1.0, "stored": True}
    assert result([2], 3.0) == {"seconds": 3.0, "stored": False}


def small_repair(model):
    from repair_workload import Lesson, Repair, Row

    from sakiko_jax.engine import training

    rng = np.random.default_rng(0)

    def tokens(count):
        return rng.integers(model.spec.vocab, size=count).tolist()

    opening = tokens(20)
    rows = [Row(opening + tokens(count), "ask", []) for count in (1, 9, 4, 4, 5, 12)]
    targets = [tokens(count) for count in (2, 5, 3)]
    weights = [[4.0] + [1.0] * (len(target) - 1) for target in targets]
    batches = [*training._batches(rows=3, size=2, steps=4, seed=0)]
    return Repair(
        rows={"train": rows[:3], "dev": [], "test": rows, "controls": rows[3:4]},
        fired={"test": [0, 3, 5], "controls": [0]},
        lessons={"ask": Lesson([row.prompt for row in rows[:3]], targets, weights, batches)},
        doses=[10.0, 30.0],
        random=rng.normal(size=(2, model.width)).astype(np.float32),
        layer=1,
        rate=training._RATE,
        seed=0,
        parser="actions",
        max_tokens=8,
        end_tokens=model.end_tokens,
    )


def test_the_peers_train_the_same_vector_and_write_the_same_replies(tiny, monkeypatch):
    import peers
    from repair_ours import Ours
    from repair_peer import Careful

    model, _ = tiny("granitemoehybrid")
    work = small_repair(model)
    # Replies of many lengths make the peer's slots change hands.
    monkeypatch.setattr(type(work), "is_enough", lambda *_: lambda tokens: tokens[-1] % 4 == 0)

    def run(contender):
        contender.prepare("vectors")
        vectors = contender.train()
        replies, features = contender.write("test", work.requests("test", vectors))
        controls, _ = contender.write("controls", work.requests("controls", vectors))
        return vectors["ask"], features, replies + controls

    vector, features, replies = run(Ours(model, work, None))
    assert len({len(reply) for reply in replies}) > 2
    assert replies[6:8] != [replies[0]] * 2
    peer = functools.partial(Careful, peers.load(model.folder, "float32"), work, None, 4)
    for share_prefixes in (False, True):
        their_vector, their_features, their_replies = run(peer(share_prefixes))
        assert np.linalg.norm(vector - their_vector) < 1e-3 * np.linalg.norm(vector)
        np.testing.assert_allclose(their_features, features, atol=1e-4)
        assert their_replies == replies
