"""Where work runs: local clusters, batch queues, detached jobs and the check of workers."""
