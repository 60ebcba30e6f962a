-- Each of the queues that the leader reads has an index, so that it never reads past the runs of another.
CREATE INDEX run_queued_plain ON run (dag_id, date, id)
    WHERE state = 'queued' AND backfill IS NULL AND concurrency_key IS NULL AND priority = 0;
CREATE INDEX run_queued_in_turns ON run (dag_id, id)
    WHERE state = 'queued' AND backfill IS NULL AND (concurrency_key IS NOT NULL OR priority <> 0);
CREATE INDEX run_queued_despite_pause ON run (dag_id, date, id)
    WHERE state = 'queued' AND backfill IS NULL AND run_type = 'backfill';

-- The recent starts of DAGs that have a run_rate_limit. Clearing or deleting a run does not undo its start.
CREATE TABLE run_start (dag_id text NOT NULL, at timestamptz NOT NULL);
CREATE INDEX run_start_recent ON run_start (dag_id, at);
