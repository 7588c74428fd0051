# Adds the CPU back end.
