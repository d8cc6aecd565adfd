"""What leaves a run: directions, monitors, and other tools' formats for them."""
