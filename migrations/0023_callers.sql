ALTER TABLE run
    ADD concurrency_key text,
    ADD priority integer NOT NULL DEFAULT 0,
    ADD idempotency_key text, -- a hash of the trigger's Idempotency-Key
    ADD request_digest text; -- a hash of that trigger's body, keyed with the Idempotency-Key itself
CREATE UNIQUE INDEX run_once_per_request ON run (dag_id, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX run_by_concurrency_key ON run (concurrency_key, dag_id, state) WHERE concurrency_key IS NOT NULL;
