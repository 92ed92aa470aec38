"""Converts episodes from other formats into a store. Each format's module only reads."""
