CREATE TABLE webhook (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sealed text NOT NULL, -- the URL and the signing secrets, encrypted
    dag_id text, -- no foreign key, since a DAG that is deleted comes back while its file exists
    states text[],
    result text[],
    description text,
    disabled_reason text,
    position bigint NOT NULL, -- the id of the last event that was turned into deliveries
    successes bigint NOT NULL DEFAULT 0,
    failed_attempts bigint NOT NULL DEFAULT 0,
    failures bigint NOT NULL DEFAULT 0,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

-- One end of one run, for one webhook.
CREATE TABLE webhook_delivery (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    webhook bigint NOT NULL REFERENCES webhook ON DELETE CASCADE,
    message_id text NOT NULL UNIQUE, -- the webhook-id header
    run bigint NOT NULL, -- no foreign key, since a pending delivery outlives its run
    dag_id text NOT NULL,
    run_id text NOT NULL,
    run_state text NOT NULL,
    payload text NOT NULL,
    state text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'success', 'failed')),
    next_attempt_at timestamptz, -- an attempt decides the state only while this is unchanged
    -- These two begin anew at a redelivery.
    failures integer NOT NULL DEFAULT 0,
    failing_since timestamptz,
    attempts jsonb NOT NULL DEFAULT '[]',
    created_at timestamptz NOT NULL DEFAULT now(),
    CHECK ((next_attempt_at IS NOT NULL) = (state = 'pending'))
) WITH (autovacuum_analyze_threshold = 10000);
CREATE INDEX webhook_delivery_log ON webhook_delivery (webhook, id);
CREATE INDEX webhook_delivery_pending ON webhook_delivery (webhook, next_attempt_at, id) WHERE state = 'pending';
CREATE INDEX webhook_delivery_by_run ON webhook_delivery (run);
CREATE INDEX webhook_delivery_by_age ON webhook_delivery (created_at);
