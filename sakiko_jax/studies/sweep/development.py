"""The step on dev rows: score every direction at every cell."""

from etils.epath import Path

from sakiko_jax.runs import files, store
from sakiko_jax.studies.checkpointing import Checkpointed, Piece
from sakiko_jax.studies.sweep import records
from sakiko_jax.studies.sweep.inputs import Inputs


def score_every_cell(inputs: Inputs, checkpointed: Checkpointed, shard_folder: Path) -> list[Path]:
    """Writes the records of the whole grid, one shard as each piece of the work finishes.

    The shards are the checkpoints: a resumed run scores only the pieces that have none.

    Args:
      inputs: The grid and the rows.
      checkpointed: The model, and where its unedited scores are kept.
      shard_folder: Where the shards go.

    Returns:
      Every shard's path, including those that an earlier attempt wrote.
    """

    def path_of(piece: Piece) -> Path:
        return shard_folder / f"{piece.name}.parquet"

    grid, rows = inputs.grid, inputs.rows["dev"]
    encoded, edits, cell_groups = [row.encoded for row in rows], grid.edits(), grid.cell_groups()
    baseline, _ = checkpointed.baseline("Baseline on dev", encoded, [])
    pieces, written = checkpointed.pieces(encoded, edits), set(store.names(shard_folder))
    waiting = [piece for piece in pieces if path_of(piece).name not in written]
    for piece, scores in checkpointed.stream("Every cell", encoded, edits, waiting):
        arms = grid.arms(cell_groups[piece.edit])[piece.arms]
        piece_rows = [rows[i] for i in piece.rows]
        shard = records.table(arms, piece_rows, scores, baseline[piece.rows], inputs.readout)
        files.write_table(path_of(piece), shard)
    return [path_of(piece) for piece in pieces]
