# For a busy pool: at most eight jobs at once, and a fresh cluster each day.
entrypoint: echo my turn
sharing:
  maxJobs: 8
  maxAge: 1d
