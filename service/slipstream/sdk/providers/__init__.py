"""What Apache's provider packages need from Airflow, beyond what DAG files do."""
