-- A try that waits has no process meanwhile. These tell its first and its last launch from the time between.
ALTER TABLE attempt
    ADD suspended_at timestamptz, -- when it first began to wait
    ADD resumed_at timestamptz; -- when it last went on
