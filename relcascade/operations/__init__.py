"""Looking after a project: diagnostics, maintenance, relocation and installing into Airflow."""
