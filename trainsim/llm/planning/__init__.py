"""The search for a job's fastest layouts."""
