-- How a run ended. `end_cause` goes with `end_reason`: both are set when something other than its tasks ends it.
-- `ending` is JSON, and stays NULL for a success in which no task failed.
ALTER TABLE run ADD end_cause text, ADD ending text;

UPDATE run SET end_cause = CASE
    WHEN end_reason LIKE 'the run was marked %' THEN 'marked'
    WHEN end_reason LIKE 'the run took longer %' THEN 'timed_out'
    ELSE 'cancelled'
END WHERE end_reason IS NOT NULL;

-- Finding the task that made a run fail needs its graph, so the server fills these in when it starts.
UPDATE run SET ending = '' WHERE ended_at IS NOT NULL AND (
    state = 'failed' OR end_cause IS NOT NULL OR id IN (SELECT run FROM task_instance WHERE state = 'failed')
);
CREATE INDEX run_without_ending ON run (id) WHERE ending = '';
