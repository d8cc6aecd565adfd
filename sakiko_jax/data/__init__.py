"""Files to rows, with no model. A bad row is an `InputError` that says where it is.

Rows for a model to decide on:

  decisions             `Decision`, the row that most studies use, and files of them
  agent_log             an agent's log, with or without labels, as decisions
  requests              the same lines, as unlabelled traffic
  benchmarks/           public data sets as decisions
  toolbox, demo_agents  generated decisions, for the quickstart and the demo
  unrelated             requests that no fix is about, for measuring side effects
  trajectories          whole conversations with tool calls, for the monitor
  queries               questions with known answers, for the tool-call dial
  request_files         the records in a file of any of these, within the limits
  splits                seeded samples, and train, dev and test splits

Tables of what a model has already done, for `adjudicate`, `plan` and `slices`:

  tables                any table file as a data frame, by delimited, workbook or records
  headers, nested       its header, and the columns that a dotted path names
  columns               its columns as text, flags or numbers
  logs                  decisions before and after an intervention, in one table or two
  evaluations/          the logs of lm-evaluation-harness, Inspect, BFCL and promptfoo

`text` opens a user's files for all of these, and sets the limits on their size.
"""
