"""From a log of decisions to a verdict and its report. Nothing here runs a model."""
