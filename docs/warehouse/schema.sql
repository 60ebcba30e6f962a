-- The warehouse's tables. Apply this once, before the DAGs run.

-- No primary key, as in warehouses that do not enforce one. The summary checks for duplicates instead.
CREATE TABLE customers (
    id bigint NOT NULL,
    country text NOT NULL
);

CREATE TABLE orders (
    id bigint PRIMARY KEY,
    customer_id bigint NOT NULL,
    amount numeric NOT NULL,
    created_at timestamptz NOT NULL,
    modified_at timestamptz NOT NULL,
    deleted_at timestamptz
);

CREATE TABLE daily_revenue (
    day date,
    country text,
    revenue numeric NOT NULL,
    PRIMARY KEY (day, country)
);
