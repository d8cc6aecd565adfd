"""Compares four steering methods on Schema-Guided Dialogue, and writes a paper's figure and table.

    python experiments/compare_methods.py out/methods [FOLDER]

FOLDER holds the data set's files; without it they are downloaded. A stopped run resumes. The figure
and the table are then `figure.pdf` and `table.tex` in `out/methods`.
"""

import shutil
import sys
from pathlib import Path

import sakiko_jax as sj

METHODS = ("difference_of_means", "gradient", "low_rank")  # The trained vector is the run's `edit`.


def main(out: Path, data: str = "") -> None:
    config = sj.load_config("sgd")
    config.data.path = data
    # Each method gets the same gates, the same train rows and these settings. The doses are wider
    # than a trained vector needs, since the best one for a bare direction is not known.
    config.router.thresholds, config.dose.grid = (0.8, 0.9, 0.95), (0.5, 1.0, 2.0)
    config.contest.update(rivals=(), scored_rows=0)
    config.contest.entrants = {name: name for name in METHODS}
    config.arms.random = config.side_effects.rows = 0
    result = sj.run(config, out / "run")

    report = sj.view(out / "run")
    report.show()
    if not result.get("contest"):
        sys.exit("No method did well enough on dev to be tested, so there is nothing to compare.")
    report.export(out / "all")
    shutil.copy(out / "all/accuracy-on-test-with-95-intervals.pdf", out / "figure.pdf")
    shutil.copy(out / "all/methods-compared.tex", out / "table.tex")
    print((out / "table.tex").read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
