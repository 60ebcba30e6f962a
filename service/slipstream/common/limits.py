"""The limits that users can reach. docs/promises.md states each, and a test checks that the two agree."""

MB = 1 << 20

# What is sent to the server.
REQUEST_BYTES = 8 * MB
LIST_LENGTH = 100_000  # of the names in one field, or the entities of a bulk request
PAGE_LENGTH = 10_000
NOTE_LENGTH = 10_000  # also of a description
IDEMPOTENCY_KEY_LENGTH = 255
CONCURRENCY_KEY_LENGTH = 250

# Values.
CONF_BYTES = 8 * MB
XCOM_BYTES = 64 * MB  # also of all the asset events of a try together
XCOM_KEY_LENGTH = 512
NESTING = 100
SETTING_LENGTH = 1 << 20  # of a variable or connection
SETTING_KEY_LENGTH = 250

# DAGs.
FILE_BYTES = 32 * MB
ID_LENGTH = 250
TAG_LENGTH = 100
ASSET_NAME_LENGTH = 1500
TASKS = 50_000
EDGES = 1_000_000
SKIPS = 5_000_000  # the tasks downstream of each short circuit, added up
GROUP_NESTING = 128  # deeper than ids that are prefixed with their parents' ids can go
MAP_LENGTH = 100_000  # instances of one mapped task, or of all the tasks of a mapped group

# Actions on many runs.
BACKFILL_RUNS = 100_000
BACKFILL_INSTANCES = 2_000_000
CLEARED_RUNS = 10_000
CLEARED_INSTANCES = 200_000

# Webhooks.
WEBHOOKS = 100
WEBHOOK_URL_LENGTH = 4096
WEBHOOK_PAYLOAD_BYTES = 256 * 1024

# What is stored for display.
LOG_BYTES = 4096 * MB
LOG_LINE_BYTES = 64 * 1024
RENDERED_LENGTH = 4096
ERROR_LENGTH = 2000
LISTED_FAILURES = 20  # in a run's ending
LISTED_PARAMS_BYTES = 64 * MB  # the list of a DAG's tasks repeats its params with each
