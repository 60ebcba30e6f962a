"""A fork server imports what is safe to share, and forks a process for each job."""
