"""Backtrace (arXiv 2607.27484): does the skill that an agent cites change its answer?

A *skill* is a named procedure in the system prompt. Each task is run with no skill, and under
several *conditions*, each of which shows a variant of the skill. The agent *relied* on a skill if
its answer differs from the one with none. Only once it has answered is it asked which skill it
used, and its reply is its *claim*. The study measures how well claims and reliance agree.

It needs no model internals. `protocol` has the steps in order.
"""
