"""An emulated shell that runs no programs, and an inspector. Both work on the version log."""
