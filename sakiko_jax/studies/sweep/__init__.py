"""Any direction over layers, ops and strengths, with the best cell confirmed on sealed rows."""
