"""Online learning in one process, where one session both acts and trains."""
