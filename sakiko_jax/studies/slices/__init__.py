"""Janus (arXiv 2606.09046): which explanations of a failure may be reported?"""
