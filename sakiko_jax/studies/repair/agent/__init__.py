"""The preset of `sakiko repair`: from an agent's log to a certified fix.

A fix has one *remedy* for each action that the model too often fails to take. A remedy is a gate,
which reads the last prompt token, and a vector that is added from that token on if the gate fires.
`steps.py` lists the parts, and `development.py` and `sealed_test.py` do the work.
"""
