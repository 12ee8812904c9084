"""What roles report to operators: metrics, rolling quality and logs."""
