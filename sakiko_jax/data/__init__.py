"""Decision rows: reading them, splitting them, and turning them into token ids."""
