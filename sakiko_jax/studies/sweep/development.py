"""The step on dev rows: score every direction at every cell."""

from etils.epath import Path

from sakiko_jax.runs import unfinished
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.checkpointing import Checkpointed, Piece
from sakiko_jax.studies.sweep import records
from sakiko_jax.studies.sweep.inputs import Inputs


def score_every_cell(inputs: Inputs, checkpointed: Checkpointed, folder: RunFolder) -> list[Path]:
    """Writes the records of the whole grid, one shard as each piece of the work finishes.

    The shards are the checkpoints: a resumed run scores only the pieces that have none.

    Args:
      inputs: The grid and the rows.
      checkpointed: The model, and where its unedited scores are kept.
      folder: The run's.

    Returns:
      Every shard's path, including those that an earlier attempt wrote.
    """

    def path_of(piece: Piece) -> Path:
        return folder.development / f"{piece.name}.parquet"

    grid, rows = inputs.grid, inputs.rows["dev"]
    encoded, edits, cell_groups = [row.encoded for row in rows], grid.edits(), grid.cell_groups()
    baseline, _ = checkpointed.baseline("Baseline on dev", encoded, [])
    pieces, written = checkpointed.pieces(encoded, edits), unfinished.kept_shards(folder.root)
    waiting = [piece for piece in pieces if path_of(piece).name not in written]
    for piece, scores in checkpointed.stream("Every cell", encoded, edits, waiting):
        arms = grid.arms(cell_groups[piece.edit])[piece.arms]
        piece_rows = [rows[i] for i in piece.rows]
        shard = records.table(arms, piece_rows, scores, baseline[piece.rows], inputs.readout)
        unfinished.keep_shard(folder.root, path_of(piece).name, shard)
    return [path_of(piece) for piece in pieces]
