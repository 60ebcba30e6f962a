"""What people and tasks can ask for, such as a trigger, a clear or a backfill, and its preview."""
