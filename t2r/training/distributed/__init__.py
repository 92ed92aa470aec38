"""Training beyond one device: clusters, mirrored replicas and TPUs."""
