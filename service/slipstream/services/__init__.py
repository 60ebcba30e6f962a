"""What the scheduler, the actions and the API of one server share."""
