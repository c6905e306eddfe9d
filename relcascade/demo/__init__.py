"""A whole project on generated data, run through Airflow."""
