-- What stays of pruned runs that stood for ticks: evenly spaced logical dates with the same outcome.
CREATE TABLE pruned_ticks (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dag_id text NOT NULL REFERENCES dag ON DELETE CASCADE,
    run_type text NOT NULL,
    state text NOT NULL,
    only_tasks text[],
    width bigint NOT NULL, -- of each one's data interval, in microseconds
    first timestamptz NOT NULL,
    last timestamptz NOT NULL CHECK (first <= last),
    step bigint NOT NULL CHECK (step > 0) -- in microseconds
);
CREATE INDEX pruned_ticks_by_dag ON pruned_ticks (dag_id, last);

-- Committed with the deletion of their runs, and here until the files are gone.
CREATE TABLE discarded_log (
    log uuid PRIMARY KEY
);

-- The folders of logs, as they were last measured.
CREATE TABLE log_day (
    day date PRIMARY KEY,
    stamp bigint NOT NULL, -- the folder's modification time
    bytes bigint NOT NULL,
    has_callbacks boolean NOT NULL -- their logs have not been removed yet
);

-- The versions that a run had before it was cleared, which its earlier tries still show. An index on
-- attempt.version would tell the same, at a cost to every task.
CREATE TABLE earlier_version (
    run bigint NOT NULL REFERENCES run ON DELETE CASCADE,
    version bigint NOT NULL REFERENCES dag_version,
    PRIMARY KEY (run, version)
);
CREATE INDEX earlier_version_by_version ON earlier_version (version);

INSERT INTO earlier_version
SELECT DISTINCT run.id, attempt.version FROM attempt JOIN run ON run.id = attempt.run
WHERE attempt.version <> run.version;

CREATE FUNCTION note_earlier_version() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO earlier_version VALUES (OLD.id, OLD.version) ON CONFLICT DO NOTHING;
    RETURN NULL;
END
$$;
CREATE TRIGGER version_moved AFTER UPDATE OF version ON run
    FOR EACH ROW WHEN (OLD.version <> NEW.version) EXECUTE FUNCTION note_earlier_version();

ALTER TABLE code ADD unused_since timestamptz;

CREATE INDEX run_by_snapshot ON run (snapshot);
CREATE INDEX asset_event_key_by_event ON asset_event_key (event);
