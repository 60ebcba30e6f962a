-- Of the runs that cancelling a backfill gave up, how many have dates that the schedule runs anyway.
ALTER TABLE backfill ADD COLUMN left_to_schedule integer NOT NULL DEFAULT 0;
