-- The default compression takes about 35 ms for a megabyte, which is more than all the rest of passing it on.
-- Values that are stored already stay as they are.
DO $$
BEGIN
    ALTER TABLE xcom ALTER value SET COMPRESSION lz4;
    ALTER TABLE xcom_item ALTER value SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL; -- a server that was built without lz4 is only slower
END
$$;
