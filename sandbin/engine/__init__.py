"""One run: limits, cgroups, sandbox, warm pool, languages, output, verdict. Private."""
