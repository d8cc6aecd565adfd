"""The repair study: does an edit repair a model's decisions, or only move them?

`protocol.py` has the steps that every run takes: read and split the rows, choose everything on
train and dev, seal, and open the test once. A *preset* in `presets.py` supplies the parts:

- `agent/` is `sakiko repair`. It trains a vector for each action, and judges written replies.
- `paper/` is the SAKIKO paper's audit. It estimates one direction for one channel of errors.

Both draw on the tables in `estimators.py` and `gates.py`, and end in a decision log, which
`verdicts/` judges.
"""
