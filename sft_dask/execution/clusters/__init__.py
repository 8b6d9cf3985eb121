"""Starting and reaching clusters: local ones, batch queues and detached jobs."""
