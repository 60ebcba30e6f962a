-- The logs of callbacks now go with their runs.
ALTER TABLE log_day DROP has_callbacks;
