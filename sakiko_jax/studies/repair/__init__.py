"""The repair audit (SAKIKO, arXiv 2609.36138), on a model or on a log of decisions."""
