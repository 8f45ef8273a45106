# Gwon et al., 2019. Rows are read in file order, which gives the label away: see the shuffled control.
flows:
  path: ../../build/papers/unsw-nb15
  preset: unsw-nb15
  order_by: id
output: {path: ../../build/papers/labelled}
mlflow: {tracking_uri: sqlite:///../../build/papers/mlflow.db, experiment: papers}
training:
  network: {name: gwon, embeddings: true, many_to_one: false, window: 16}
  protocol: random   # of runs of 256 rows
  binary: false      # the binary figures of a multi-class run are the paper's multi-to-binary
  folds: 5
  epochs: 10
  run_folds: 2
