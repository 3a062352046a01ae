"""Judge0 CE's API, as of its version 1.13.1."""
