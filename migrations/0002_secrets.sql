-- Variables and connections. `sealed` is encrypted: a variable's value, or a connection's fields as JSON.
CREATE TABLE setting (
    id bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    kind text NOT NULL CHECK (kind IN ('variable', 'connection')),
    key text NOT NULL,
    conn_type text CHECK ((conn_type IS NULL) = (kind = 'variable')),
    description text,
    sealed text NOT NULL,
    PRIMARY KEY (key, kind)
);
