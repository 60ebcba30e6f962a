"""What people and tasks can ask for, such as a trigger, a clear or a backfill, and its preview.

An action takes a user, and authorizes that user for the DAG that it acts on. A function that takes a
connection is not an action, but a step in the transaction of an action or of the leader.
"""
