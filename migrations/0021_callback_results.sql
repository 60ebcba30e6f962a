-- What became of each function of a set of callbacks. `callback` is only the queue of the sets that are owed.
CREATE TABLE callback_result (
    id bigint GENERATED ALWAYS AS IDENTITY,
    run bigint NOT NULL REFERENCES run ON DELETE CASCADE,
    job uuid NOT NULL, -- the attempt or the callback job that called it
    kind text NOT NULL,
    position integer NOT NULL, -- in its set; -1 for a job that failed or ended without naming a function
    log uuid NOT NULL,
    task_id text,
    map_index integer,
    try_number integer,
    name text,
    state text NOT NULL CHECK (state IN ('pending', 'running', 'success', 'failed')),
    error text,
    started_at timestamptz,
    ended_at timestamptz,
    PRIMARY KEY (job, kind, position)
) WITH ( -- as for the other tables that grow
    autovacuum_analyze_threshold = 10000, autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_insert_threshold = 10000
);
CREATE INDEX callback_result_by_run ON callback_result (run);
