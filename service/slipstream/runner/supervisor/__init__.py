"""The supervisor starts and watches the processes of jobs.

There is one per home. It outlives the server and runs no users' code.
"""
