"""What happens to a saved checkpoint: it is evaluated, its scores recorded, and it is exported."""
