"""Ready models, which a gin file can use with no Python."""
