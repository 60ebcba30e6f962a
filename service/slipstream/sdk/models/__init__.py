"""Stand-ins for the models of Airflow's database."""
