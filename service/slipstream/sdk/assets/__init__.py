"""Assets, which Airflow 2 calls datasets: naming them, running on their events, and reporting updates."""
