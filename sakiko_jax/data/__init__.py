"""Files to rows, with no model. A bad row is an `InputError` that says where it is.

Rows for a model to decide on:

  decisions             `Decision`, the row that most studies use, and JSON Lines of them
  agent_log             an agent's log, with or without labels, as decisions
  requests              the same lines, as unlabelled traffic
  benchmarks/           public data sets as decisions
  toolbox, demo_agents  generated decisions, for the quickstart and the demo
  unrelated             requests that no fix is about, for measuring side effects
  trajectories          whole conversations with tool calls, for the monitor
  queries               questions with known answers, for the tool-call dial
  splits                seeded samples, and train, dev and test splits

Tables of what a model has already done, for `adjudicate`, `plan` and `slices`:

  tables, delimited     any table file as a data frame
  columns               its columns as text, flags or numbers
  logs, lm_eval         decisions before and after an intervention

`text` opens a user's files for all of these, and sets the limits on their size.
"""
