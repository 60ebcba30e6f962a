-- Retries and callbacks are decided when an attempt ends, from the DAG version that the attempt names.
ALTER TABLE attempt DROP retry_delay, DROP callbacks;
