-- A NOTIFY is a tenth of what a small commit costs. The leader sends one for many of its writes.
DROP FUNCTION log_changes;
CREATE FUNCTION log_changes(changes change[], notifies boolean DEFAULT true) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(changes) > 0 THEN
        WITH counted AS (
            UPDATE event_counter SET last_id = last_id + cardinality(changes)
            RETURNING last_id - cardinality(changes) AS before
        )
        INSERT INTO event (id, type, actor, dag_id, state, run, run_id, task_id, map_index, try_number, detail)
        SELECT before + ordinality, type, actor, dag_id, state, run, run_id, task_id, map_index, try_number, detail
        FROM counted, unnest(changes) WITH ORDINALITY;
        IF notifies THEN
            PERFORM pg_notify('slipstream_events', '');
        END IF;
    END IF;
END
$$;
