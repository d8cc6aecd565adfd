"""The paper's preset: one direction for one channel of errors, added at every position."""
