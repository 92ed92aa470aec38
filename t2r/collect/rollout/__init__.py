"""Running a policy in an environment, to score, film or record it."""
