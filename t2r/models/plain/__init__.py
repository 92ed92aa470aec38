"""Models whose `model_fn` is a plain Estimator's, and not the one that t2r builds."""
