"""The few things that `model_fn` does differently on each kind of device."""
