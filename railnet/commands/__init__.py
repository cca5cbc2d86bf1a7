"""One module for each command: a function from a study to a result."""
