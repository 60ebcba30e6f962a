-- Specs, conf and XComs are text, not jsonb, which would reorder keys, round numbers and refuse NUL.

CREATE TABLE account (
    name text PRIMARY KEY,
    password_hash text NOT NULL
);

CREATE TABLE token (
    digest bytea PRIMARY KEY,
    account text NOT NULL REFERENCES account ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);

-- Files of the DAG folder, and manifests of it, by SHA-256.
CREATE TABLE code (
    digest text PRIMARY KEY,
    content bytea NOT NULL
);

CREATE TABLE folder (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    snapshot text NOT NULL REFERENCES code
);

CREATE TABLE dag_version (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dag_id text NOT NULL,
    number integer NOT NULL,
    fingerprint text NOT NULL,
    spec text NOT NULL,
    program text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (dag_id, number)
);

CREATE TABLE dag (
    dag_id text PRIMARY KEY,
    file text NOT NULL,
    version bigint NOT NULL REFERENCES dag_version,
    spec text NOT NULL,
    display_name text NOT NULL,
    tags text[] NOT NULL,
    owners text[] NOT NULL,
    has_task_limits boolean NOT NULL,
    pools text[] NOT NULL,
    asset_keys text[] NOT NULL, -- those that its schedule names
    dialect text NOT NULL CHECK (dialect IN ('airflow2', 'airflow3', 'native')),
    dialect_reason text NOT NULL,
    dialect_settled boolean NOT NULL,
    is_paused boolean NOT NULL,
    pause_reason text CHECK (pause_reason IS NULL OR is_paused),
    is_stale boolean NOT NULL DEFAULT false,
    parsed_at timestamptz NOT NULL DEFAULT now(),
    parse_seconds double precision NOT NULL,
    -- The schedule's cursor. It does not depend on runs, so deleting a run never makes it again.
    last_tick text,
    ticked_under text,
    next_tick text,
    next_run_after timestamptz,
    planned_under text,
    skip_due_at timestamptz,
    schedule_error text
);
CREATE INDEX dag_by_file ON dag (file);
CREATE INDEX dag_on_assets ON dag (dag_id) WHERE asset_keys <> '{}';

CREATE TABLE import_error (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    file text NOT NULL,
    dag_id text, -- set when only this DAG's timetable is at fault
    cause text NOT NULL,
    cause_file text NOT NULL,
    cause_line integer,
    traceback text NOT NULL,
    at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX import_error_once ON import_error (file, coalesce(dag_id, ''));

-- Logical dates that got no run on purpose, and what a change of schedule left out or covered twice.
CREATE TABLE dropped_ticks (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dag_id text NOT NULL REFERENCES dag ON DELETE CASCADE,
    first timestamptz NOT NULL,
    last timestamptz NOT NULL CHECK (first <= last),
    reason text NOT NULL,
    at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX dropped_ticks_by_dag ON dropped_ticks (dag_id, first);

CREATE TABLE backfill (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dag_id text NOT NULL REFERENCES dag ON DELETE CASCADE,
    from_date timestamptz NOT NULL,
    to_date timestamptz NOT NULL CHECK (from_date <= to_date),
    first_date timestamptz, -- of its earliest run, which need not wait for the past
    reprocess text NOT NULL CHECK (reprocess IN ('none', 'failed', 'completed')),
    task_ids text[],
    backwards boolean NOT NULL,
    on_latest_version boolean NOT NULL,
    max_active_runs integer NOT NULL CHECK (max_active_runs > 0),
    conf text,
    is_paused boolean NOT NULL DEFAULT false,
    is_cancelled boolean NOT NULL DEFAULT false,
    created_by text NOT NULL,
    total integer NOT NULL,
    -- Set at its end, when it lets go of its runs.
    succeeded integer,
    failed integer,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    completed_at timestamptz
);
CREATE INDEX backfill_active ON backfill (dag_id) WHERE completed_at IS NULL;

CREATE TABLE run (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dag_id text NOT NULL REFERENCES dag ON DELETE CASCADE,
    run_id text NOT NULL,
    run_type text NOT NULL,
    state text NOT NULL DEFAULT 'queued' CHECK (state IN ('queued', 'running', 'success', 'failed')),
    revision integer NOT NULL DEFAULT 0, -- raised by every action, and matched by the scheduler's writes
    version bigint NOT NULL REFERENCES dag_version,
    snapshot text NOT NULL,
    dialect text NOT NULL,
    logical_date timestamptz,
    interval_start timestamptz,
    interval_end timestamptz CHECK (interval_start <= interval_end),
    run_after timestamptz NOT NULL,
    date timestamptz NOT NULL GENERATED ALWAYS AS (coalesce(logical_date, run_after)) STORED,
    conf text NOT NULL,
    note text,
    only_tasks text[], -- a backfill of chosen tasks made it
    backfill bigint REFERENCES backfill, -- while that is active
    awaits_rerun boolean NOT NULL DEFAULT false, -- its backfill clears it when its turn comes
    stands_for_tick boolean NOT NULL DEFAULT false, -- the schedule passed this tick, as a backfill had it
    created_by text NOT NULL,
    made_by_job uuid, -- the attempt that triggered or reset it, which may repeat its call
    ends_as text, -- somebody has ended it, and only its teardowns go on
    end_reason text, -- when not its tasks' outcomes
    queued_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    ended_at timestamptz,
    UNIQUE (dag_id, run_id),
    CHECK ((ended_at IS NOT NULL) = (state IN ('success', 'failed'))),
    CHECK (backfill IS NOT NULL OR NOT awaits_rerun)
);
-- Per type, so that a manual run never takes the place of a scheduled one.
CREATE UNIQUE INDEX run_once_per_date ON run (dag_id, logical_date, run_type);
CREATE INDEX run_queued ON run (dag_id, date, id) WHERE state = 'queued' AND backfill IS NULL;
CREATE INDEX run_running ON run (id) WHERE state = 'running';
CREATE INDEX run_of_backfill ON run (backfill) WHERE backfill IS NOT NULL;
CREATE INDEX run_backfill_queue ON run (backfill, date)
    WHERE backfill IS NOT NULL AND (state = 'queued' OR awaits_rerun);
CREATE INDEX run_recent ON run (dag_id, date, id);

CREATE TABLE task_instance (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run bigint NOT NULL REFERENCES run ON DELETE CASCADE,
    task_id text NOT NULL,
    map_index integer NOT NULL DEFAULT -1,
    state text,
    try_number integer NOT NULL DEFAULT 0,
    max_tries integer NOT NULL,
    attempt uuid, -- the live one; its outcome is accepted only while this matches
    overruled text, -- who cleared or marked it; a live attempt is then stopped and its outcome ignored
    cut_short boolean NOT NULL DEFAULT false, -- skipped only because its run was ended
    retry_at timestamptz,
    skips text[] NOT NULL DEFAULT '{}',
    length integer, -- of its output, for tasks that are mapped over it
    wait text,
    resume text, -- encrypted; set while a try that has waited is not over
    rendered text,
    map_label text,
    error text,
    note text,
    started_at timestamptz,
    ended_at timestamptz,
    UNIQUE (run, task_id, map_index),
    CHECK (attempt IS NOT NULL OR state NOT IN ('running', 'restarting')),
    CHECK (retry_at IS NOT NULL OR state <> 'up_for_retry')
) WITH (fillfactor = 70);

-- A try, under the id of its newest launch. A try that waits has several.
CREATE TABLE attempt (
    id uuid PRIMARY KEY,
    log uuid NOT NULL, -- the id of its first launch
    instance bigint NOT NULL REFERENCES task_instance ON DELETE CASCADE,
    run bigint NOT NULL,
    try_number integer NOT NULL,
    version bigint NOT NULL,
    home text NOT NULL,
    supervisor text NOT NULL,
    retry_delay double precision, -- should it fail; NULL on the last try
    callbacks text[],
    state text,
    error text,
    started_at timestamptz NOT NULL,
    ended_at timestamptz,
    CHECK ((state IS NULL) = (ended_at IS NULL))
);
CREATE UNIQUE INDEX attempt_per_try ON attempt (instance, try_number);
CREATE UNIQUE INDEX attempt_one_live ON attempt (instance) WHERE state IS NULL;

CREATE TABLE xcom (
    instance bigint NOT NULL REFERENCES task_instance ON DELETE CASCADE,
    key text NOT NULL,
    value text NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (instance, key)
);

-- The elements of an output that tasks are mapped over, so that each reads only its own.
CREATE TABLE xcom_item (
    instance bigint NOT NULL REFERENCES task_instance ON DELETE CASCADE,
    position integer NOT NULL,
    value text NOT NULL,
    PRIMARY KEY (instance, position)
);

CREATE TABLE pool (
    name text PRIMARY KEY,
    slots integer NOT NULL CHECK (slots >= -1), -- -1 is no limit
    description text
);
INSERT INTO pool VALUES ('default_pool', -1, 'For tasks that name no pool');

CREATE TABLE asset_event (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    uri text NOT NULL,
    aliases text[] NOT NULL,
    keys text[] NOT NULL,
    extra text NOT NULL,
    source bigint REFERENCES task_instance ON DELETE SET NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX asset_event_by_source ON asset_event (source);

CREATE TABLE asset_event_key (
    key text NOT NULL,
    event bigint NOT NULL REFERENCES asset_event ON DELETE CASCADE,
    PRIMARY KEY (key, event)
);

-- Committed with the event, for each DAG that is scheduled on it. Pending until a run takes it.
CREATE TABLE asset_delivery (
    dag_id text NOT NULL,
    event bigint NOT NULL REFERENCES asset_event ON DELETE CASCADE,
    run bigint REFERENCES run ON DELETE CASCADE,
    PRIMARY KEY (dag_id, event)
);
CREATE INDEX asset_delivery_pending ON asset_delivery (dag_id, event) WHERE run IS NULL;
CREATE INDEX asset_delivery_by_run ON asset_delivery (run) WHERE run IS NOT NULL;

-- What a try has asked a person.
CREATE TABLE question (
    instance bigint NOT NULL REFERENCES task_instance ON DELETE CASCADE,
    try_number integer NOT NULL,
    asked text NOT NULL,
    asked_at timestamptz NOT NULL DEFAULT now(),
    answer text,
    PRIMARY KEY (instance, try_number)
);

-- SLAs and deadlines that are not yet due.
CREATE TABLE due_check (
    run bigint NOT NULL REFERENCES run ON DELETE CASCADE,
    kind text NOT NULL CHECK (kind IN ('sla', 'deadline')),
    subject text NOT NULL, -- a task's id, or a deadline's number
    due_at timestamptz NOT NULL,
    PRIMARY KEY (run, kind, subject)
);
CREATE INDEX due_check_by_time ON due_check (due_at);

-- Callbacks that are owed. A row is committed with the state that calls for it, and deleted when done.
CREATE TABLE callback (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run bigint NOT NULL REFERENCES run ON DELETE CASCADE,
    attempt uuid,
    kind text NOT NULL,
    reason text NOT NULL,
    job uuid UNIQUE
);

-- When each home's server was last alive.
CREATE TABLE home (
    id text PRIMARY KEY,
    seen_at timestamptz NOT NULL
);

CREATE TABLE heartbeat (
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    lag_seconds double precision NOT NULL,
    running integer NOT NULL
);
CREATE INDEX heartbeat_by_time ON heartbeat (at);

CREATE TYPE change AS (
    type text, actor text, dag_id text, state text, run bigint, run_id text,
    task_id text, map_index integer, try_number integer, detail text
);

CREATE TABLE event (
    id bigint PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now(),
    LIKE change
);

-- A plan made for a table of a few rows reads all of it, and is kept while the table grows. A table with no
-- statistics is taken to be of some size, so these get theirs only when they really are.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{run,task_instance,attempt,xcom,xcom_item,event,asset_event,asset_delivery,question}'::text[]
    LOOP
        EXECUTE format(
            'ALTER TABLE %I SET (autovacuum_analyze_threshold = 10000, autovacuum_vacuum_threshold = 10000,'
            ' autovacuum_vacuum_insert_threshold = 10000)', name
        );
    END LOOP;
END
$$;

CREATE TABLE event_counter (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    last_id bigint NOT NULL
);
INSERT INTO event_counter (last_id) VALUES (0);

-- The counter stays locked until the commit, so ids follow commit order and a reader misses none.
-- Call this last in a transaction.
CREATE FUNCTION log_changes(changes change[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    before bigint;
BEGIN
    IF cardinality(changes) > 0 THEN
        UPDATE event_counter SET last_id = last_id + cardinality(changes)
        RETURNING last_id - cardinality(changes) INTO before;
        INSERT INTO event (id, type, actor, dag_id, state, run, run_id, task_id, map_index, try_number, detail)
        SELECT before + ordinality, type, actor, dag_id, state, run, run_id, task_id, map_index, try_number, detail
        FROM unnest(changes) WITH ORDINALITY;
        PERFORM pg_notify('slipstream_events', '');
    END IF;
END
$$;
