"""Helpers for testing your own model."""

from t2r.testing.conformance import assert_model_conforms

__all__ = ["assert_model_conforms"]
