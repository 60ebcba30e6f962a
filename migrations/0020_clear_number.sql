-- How often the run was queued again after it had ended: Airflow's `dag_run.clear_number`.
ALTER TABLE run ADD clear_number integer NOT NULL DEFAULT 0;
