"""What every session sets, so that no default of the server, the database or the role changes a result.

They are set by a statement, since a pooler refuses or drops most settings in the start-up message.
"""

EVERYWHERE = {
    "search_path": "slipstream",
    # The fences rely on each statement seeing what others have committed.
    "default_transaction_isolation": "read committed",
    "default_transaction_deferrable": "off",
    "exit_on_error": "off",
    "statement_timeout": "0",
    "lock_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    # How values and statements are spelt.
    "TimeZone": "UTC",
    "DateStyle": "ISO, MDY",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "transform_null_equals": "off",
    "quote_all_identifiers": "off",
    # The plans that the statements were written for.
    "jit": "off",
    "enable_indexscan": "on",
    "enable_nestloop": "on",
    # So that the connections of a host that has vanished are gone in a minute, and not in two hours.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
}
# The engine's statements are prepared once, often on empty tables, and always start from keys.
# These settings keep them on indexes, whatever the statistics said at the time.
BY_KEY = {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_bitmapscan": "off",
    "enable_material": "off",
    "random_page_cost": "0.1",
    "cpu_index_tuple_cost": "1",
}
# Plans for foreign keys are kept too, and one made on an empty table would scan it ever after.
FOR_REQUESTS = {"statement_timeout": "60s", "enable_seqscan": "off", "plan_cache_mode": "auto"}

# Takes names and values, and skips those that this version of Postgres lacks. It returns the backend's
# process id, since a proxy may have made up the one in its greeting.
# Every level of synchronous_commit but `off` is durable, and is the administrator's choice. As a `replica`
# a session would skip triggers and foreign keys; that setting needs a privilege, so it is changed only then.
APPLY = """
SELECT pg_backend_pid(), count(set_config(name, value, false)) FROM (
    SELECT * FROM unnest($1::text[], $2::text[])
    UNION ALL SELECT 'synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on')
    UNION ALL SELECT 'session_replication_role', 'origin'
        WHERE current_setting('session_replication_role') = 'replica'
) wanted (name, value) WHERE current_setting(name, true) IS NOT NULL
"""
