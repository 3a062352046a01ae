"""One module or package for each command. `main` imports only the one that is run."""
