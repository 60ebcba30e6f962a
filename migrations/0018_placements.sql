-- Where each try ran. A worker's row goes when it leaves, so its name is copied.
ALTER TABLE attempt
    ADD worker text,
    ADD hostname text,
    ADD unixname text,
    ADD pid integer;
