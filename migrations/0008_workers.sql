-- Attempts on other hosts. Their `home` and `supervisor` are empty until a worker claims them.
ALTER TABLE attempt
    ADD executor text CHECK (executor IN ('celery', 'kubernetes')),
    ADD brief text, -- while it is live: what its worker has to be told that is in no other column
    ADD log_start bigint; -- how long its try's log was when it was claimed

CREATE TABLE worker (
    id text PRIMARY KEY, -- the `home` of its attempts
    name text NOT NULL,
    executor text NOT NULL,
    queues text[] NOT NULL,
    slots integer NOT NULL,
    is_draining boolean NOT NULL,
    joined_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (fillfactor = 50);
