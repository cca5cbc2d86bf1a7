"""A design is a fabric with a job on it: building one from a study, and evaluating it."""
