-- What the API's filters, orders and totals need to stay quick on a long history.

-- Events about variables, connections and pools had the name in `state`, and no verb.
-- Variables and connections shared a type, which stays where the name no longer tells them apart.
UPDATE event SET
    type = CASE WHEN type = 'pool' THEN type
        ELSE coalesce((SELECT max(kind) FROM setting WHERE key = event.state HAVING count(*) = 1), type) END,
    state = 'changed',
    detail = json_build_object('subject', state)
WHERE type IN ('setting', 'pool');

CREATE INDEX event_by_dag ON event (dag_id, id);
CREATE INDEX event_by_person ON event (id) INCLUDE (actor) WHERE actor <> 'scheduler';
CREATE INDEX event_by_time ON event USING brin (at) WITH (autosummarize = on);

CREATE INDEX run_by_time ON run (run_after, id);
CREATE INDEX run_by_start ON run (started_at, id);
CREATE INDEX run_by_state ON run (dag_id, state, ended_at);
CREATE INDEX run_by_version ON run (version);

CREATE INDEX task_instance_by_start ON task_instance (started_at, id);
CREATE INDEX task_instance_unusual ON task_instance (coalesce(state, 'none'), id) INCLUDE (state)
    WHERE coalesce(state, 'none') <> 'success';
-- The planner takes no statistics from a partial index.
CREATE STATISTICS task_instance_states ON (coalesce(state, 'none')) FROM task_instance;

-- The parts of a version's spec that task instances are filtered by.
CREATE TABLE version_task (
    version bigint NOT NULL REFERENCES dag_version ON DELETE CASCADE,
    task_id text NOT NULL,
    display_name text NOT NULL,
    operator text NOT NULL,
    class_name text NOT NULL,
    pool text NOT NULL,
    queue text NOT NULL,
    group_id text,
    executor text,
    PRIMARY KEY (version, task_id)
);

CREATE FUNCTION list_tasks(version bigint, spec text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO version_task
    SELECT version, task_id, coalesce(display_name, task_id), operator, substring(class_path FROM '[^.]*$'),
        coalesce(pool, 'default_pool'), coalesce(queue, 'default'), "group", executor
    FROM json_to_recordset(replace(spec, '\u0000', '\u0020')::json -> 'tasks') task(
        task_id text, display_name text, operator text, class_path text, pool text, queue text, "group" text,
        executor text
    )
$$;
SELECT count(list_tasks(id, spec)) FROM dag_version;

-- A sum over the runs is far quicker than a count of their task instances.
ALTER TABLE run ADD COLUMN instances integer NOT NULL DEFAULT 0;
UPDATE run SET instances = (SELECT count(*) FROM task_instance WHERE task_instance.run = run.id);

CREATE FUNCTION tally_instances() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    tally record;
BEGIN
    FOR tally IN SELECT run, count(*) * TG_ARGV[0]::integer AS more FROM changed GROUP BY run ORDER BY run LOOP
        UPDATE run SET instances = instances + tally.more WHERE id = tally.run;
    END LOOP;
    RETURN NULL;
END
$$;
CREATE TRIGGER tally_added AFTER INSERT ON task_instance REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION tally_instances('1');
CREATE TRIGGER tally_deleted AFTER DELETE ON task_instance REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION tally_instances('-1');
