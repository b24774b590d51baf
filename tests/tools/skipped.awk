# Counts the skipped tests in ctest's LastTest.log: pytest's by their reason, cmocka's by name.
/^[0-9]+\/[0-9]+ Test: / { program = $3 }
/^SKIPPED \[/ { count = substr($2, 2) + 0; $1 = $2 = $3 = ""; skipped[substr($0, 4)] += count }
# cmocka names each one twice: as it runs, and in a list at the end.
/^\[  SKIPPED \] [A-Za-z0-9_]+$/ { skipped[program ": " $4] = 1 }
END { for (why in skipped) printf "%4d skipped: %s\n", skipped[why], why }
