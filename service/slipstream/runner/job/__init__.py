"""The process that runs a job: how it loads code, talks to the supervisor, and exits."""
