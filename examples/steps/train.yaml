# Ray Train fits a line on two workers. Its checkpoints end up in the folder "runs", and a second call resumes from there.
#   rayshare run -f examples/steps/train.yaml
python: |
  import os, pathlib, tempfile
  import ray.train
  from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

  def fit():
      name, slope = f"slope-{ray.train.get_context().get_world_rank()}", 0.0
      if earlier := ray.train.get_checkpoint():
          slope = float(pathlib.Path(earlier.path, name).read_text())
      for _ in range(2):
          slope += 0.5 * (3 - slope)
          with tempfile.TemporaryDirectory() as folder:
              pathlib.Path(folder, name).write_text(str(slope))
              ray.train.report({"slope": slope}, checkpoint=ray.train.Checkpoint.from_directory(folder))

  result = DataParallelTrainer(
      fit, scaling_config=ray.train.ScalingConfig(num_workers=2),
      run_config=ray.train.RunConfig(name="line", storage_path=os.path.abspath("runs")),
  ).fit()
  print("the slope is", result.metrics["slope"])
files:
  outputs: [runs]
