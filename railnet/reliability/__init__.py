"""What failures do to a job: one at a time, several at once, and over the cluster's life."""
