"""The repair protocol with a trained edit: from an agent's log to a certified fix.

A fix has one *remedy* for each action that the model too often fails to take. A remedy is a gate,
which reads the last prompt token, and a vector that is added from that token on if the gate fires.
"""
