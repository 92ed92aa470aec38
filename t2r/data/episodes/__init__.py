"""Episode stores, which are RLDS in the TFDS layout: reading, writing and training on them."""
