"""The paper's preset: one direction for one channel of errors, added at every position.

A *channel* is a pair of actions: the gold one, and the wrong one that the model takes instead, its
*source*. `steps.py` lists the parts, and `development.py` and `sealed_test.py` do the work.
"""
