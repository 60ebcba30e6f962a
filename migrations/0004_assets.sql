-- Names and URIs can be longer than a B-tree's entries, so they are indexed by hash.

-- Rows are never deleted, so an id means the same for good.
CREATE TABLE asset (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    uri text NOT NULL,
    name text NOT NULL,
    asset_group text NOT NULL DEFAULT 'asset',
    extra text NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    EXCLUDE USING hash (uri WITH =)
);

CREATE TABLE asset_alias (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    asset_group text NOT NULL DEFAULT 'asset',
    EXCLUDE USING hash (name WITH =)
);

-- The assets that have had an event under an alias. A pair may be here twice.
CREATE TABLE asset_alias_member (
    alias text NOT NULL,
    uri text NOT NULL
);
CREATE INDEX asset_alias_member_by_uri ON asset_alias_member USING hash (uri);

-- What a DAG's newest parse says of an asset, a reference or an alias. A reference has no name or group.
CREATE TABLE asset_use (
    dag_id text NOT NULL REFERENCES dag ON DELETE CASCADE,
    key text NOT NULL,
    name text,
    asset_group text,
    extra text NOT NULL DEFAULT '{}',
    watchers text[] NOT NULL DEFAULT '{}',
    scheduled boolean NOT NULL,
    producers text[] NOT NULL,
    consumers text[] NOT NULL DEFAULT '{}',
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX asset_use_by_dag ON asset_use (dag_id);
CREATE INDEX asset_use_by_key ON asset_use USING hash (key);

ALTER TABLE asset_event_key DROP CONSTRAINT asset_event_key_pkey;
CREATE INDEX asset_event_key_by_hash ON asset_event_key (hashtextextended(key, 0), event);
CREATE INDEX asset_event_by_time ON asset_event (at, id);
CREATE INDEX asset_delivery_by_event ON asset_delivery (event);

-- What is stored already. The next parse of each file adds names, groups, extras and inlets.
INSERT INTO asset_use (dag_id, key, scheduled, producers)
SELECT dag_id, key, bool_or(task_id IS NULL), array_remove(array_agg(task_id ORDER BY task_id), NULL)
FROM (
    SELECT dag_id, unnest(asset_keys) AS key, NULL AS task_id FROM dag
    UNION ALL
    SELECT dag.dag_id, json_array_elements_text(task -> 'outlets'), task ->> 'task_id'
    FROM dag JOIN dag_version ON dag_version.id = version,
        json_array_elements(replace(dag_version.spec, '\u0000', '\u0020')::json -> 'tasks') task
    WHERE strpos(dag_version.spec, '"outlets"') > 0
) uses GROUP BY dag_id, key;

INSERT INTO asset (uri, name, created_at)
SELECT DISTINCT ON (uri) uri, name, min(at) OVER (PARTITION BY uri) FROM asset_event ORDER BY uri, id DESC;
INSERT INTO asset (uri, name)
SELECT DISTINCT substr(key, 5), substr(key, 5) FROM asset_use WHERE key LIKE 'uri:%' ORDER BY 1
ON CONFLICT DO NOTHING;

INSERT INTO asset_alias_member SELECT DISTINCT unnest(aliases), uri FROM asset_event;
INSERT INTO asset_alias (name)
SELECT alias FROM asset_alias_member UNION SELECT substr(key, 7) FROM asset_use WHERE key LIKE 'alias:%' ORDER BY 1;
