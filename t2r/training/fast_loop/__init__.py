"""What one session call runs: a single step, or many in a loop inside the graph."""
