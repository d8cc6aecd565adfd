"""The run folder, which shows that a study's choices were made before its test rows were seen.

A run first *freezes* its **plan** (`plan.json`): the settings, and the model and rows by hash.
Development then makes every choice from train and dev rows, and the **seal** (`seal.json`,
`sealed/`) fixes those choices. Only then are the test rows *opened*. What the model does on them,
row by row, is kept as the **records** (`records/`), and the run has *finished*. The **result**
(`result.json`) follows from plan, seal and records with no model, so `verify` can compute it again.
Each of these events is an entry of the **ledger** (`ledger/`), with the hashes of the files that
must not change after it. The ledger also has the hashes of the **outputs**: the result, the report,
and any direction, fix or monitor. **Checkpoints** (`checkpoints/`) hold finished pieces of model
work, so that a killed run resumes, and are removed at the end. The user's **cache** keeps such work
beyond that, for other plans on the same model and rows.

Studies use `folder.RunFolder`, so start there. It rests on:

  ledger, lock, checkpoints, row_uses    the history, one writer, arrays, and rows used before
  cache                                  model work that all of a user's run folders share
  outputs, unfinished                    checking what a run gives out, and what it resumes from
  files, differences                     JSON and Parquet with format numbers; hashing, comparing
  formats, plans, first_configs          reading what an earlier release wrote
  store, hosts                           bytes on a disk or in a bucket, from a pod's first host
"""
