"""From a log of decisions to a verdict and its report. Nothing here runs a model.

    log          a table of decisions, as integer arrays
    counting     where each arm sent them
    assessment   each licence's ruling on those counts, on some `terms`; `result` has its fields
    adjudication all of that for a user's log, with `drift` over time and a `binding` to a plan
    planner      how many rows a test needs

`words`, `stop_words`, `certified_words` and `tables` describe a result. `summary` and
`planner_summary` print it, and `report` makes its page.
"""
