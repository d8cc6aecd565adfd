"""The logs of evaluation tools, which have already marked each example right or wrong.

lm_eval, inspect_ai, bfcl, promptfoo   each tool's log as an `Evaluation`
evaluation                             that type, and the choice of a metric
recognition                            which tool wrote a table
comparison                             two logs as one decision log, for `adjudicate`
"""
