"""The process that runs a job: its code, its connection to the supervisor, and its end."""
