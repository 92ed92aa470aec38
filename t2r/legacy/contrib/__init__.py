"""`tf.contrib`: a table of where its names went, and the few that nothing else supplies."""
