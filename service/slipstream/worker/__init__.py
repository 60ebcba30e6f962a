"""The worker, which runs on another host than the server, claims attempts and runs them under its own
supervisor.
"""
