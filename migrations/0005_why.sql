-- What only the leader knows, so that every server can say why something waits.
CREATE TABLE leader (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    stance text NOT NULL
);

CREATE INDEX event_pauses ON event (dag_id, id) WHERE type = 'dag' AND state IN ('paused', 'unpaused');
