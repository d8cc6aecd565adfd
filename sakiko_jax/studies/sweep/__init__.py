"""Any direction over layers, ops and strengths, with the best cell confirmed on sealed rows.

A *cell* is a layer, an op and a strength. Start at `protocol.py`. `in_memory.py` is `sj.sweep`,
which scores the same grid with no splits, verdict or run folder.
"""
