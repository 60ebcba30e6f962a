"""The routes of DAGs: their definitions, code, schedules and backfills."""
