-- Files are stored compressed and encrypted, once for each key, so that a start with a wrong key overwrites nothing.
-- A migration has no key. It leaves the rows with an empty `key_id`, and the server then encrypts them, together
-- with each `executor_config` in dag_version.spec and with import_error.traceback.
ALTER TABLE folder DROP CONSTRAINT folder_snapshot_fkey;
ALTER TABLE code
    ADD key_id text NOT NULL DEFAULT '',
    ADD size integer NOT NULL DEFAULT 0, -- of the file itself
    DROP CONSTRAINT code_pkey,
    ADD PRIMARY KEY (key_id, digest),
    ALTER content SET STORAGE EXTERNAL;
ALTER TABLE code ALTER key_id DROP DEFAULT, ALTER size DROP DEFAULT;
