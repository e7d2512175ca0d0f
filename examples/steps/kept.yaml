# If the job fails, as this one does, its cluster stays for two hours, and the message says how to reach it.
python: |
  raise RuntimeError("look at me on the dashboard")
sharing:
  keep: onFailure
  keepFor: 2h
