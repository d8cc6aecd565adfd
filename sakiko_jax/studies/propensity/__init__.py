"""A dial for how often an agent calls tools."""
