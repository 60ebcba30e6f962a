"""The state machine: what runs next, and what an outcome or a person's action does to a run."""
