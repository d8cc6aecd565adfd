"""A dial for how often an agent calls tools, after arXiv 2608.25198.

A query's *propensity* is the log-probability that the reply opens a tool call. The *dial* is one
direction at one layer: adding more or less of it turns the call rate up or down. Start at
`protocol.py`.
"""
