"""Behaviour cloning: a model that shapes itself to an episode store."""
