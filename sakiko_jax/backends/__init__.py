"""The one interface through which studies and artifacts use a model.

`interface.LanguageModel` describes it. `ported` implements it on this package's engine, and `own`
on a model that the user brings.
"""
