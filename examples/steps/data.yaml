# Ray Data writes Parquet from every worker, and reads it back. The folder "clean" ends up in the working directory.
#   rayshare run -f examples/steps/data.yaml
python: |
  import ray

  rows = ray.data.range(4000, override_num_blocks=4).map(lambda row: {"id": row["id"], "square": row["id"] ** 2})
  rows.write_parquet("clean", mode="overwrite")
  print("clean has", ray.data.read_parquet("clean").count(), "rows")
files:
  outputs: [clean]
