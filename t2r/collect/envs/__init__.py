"""Gymnasium environments: making them by name, and translating their spaces."""
