# Wu and Guo, 2019, Tables I and II. Ingest both of UNSW-NB15's partitions to match the paper.
flows:
  path: ../../build/papers/unsw-nb15
  preset: unsw-nb15
output: {path: ../../build/papers/labelled}
mlflow: {tracking_uri: sqlite:///../../build/papers/mlflow.db, experiment: papers}
training:
  network: {name: lunet-paper}
  protocol: random
  folds: 10        # the paper also has 2, 4, 6 and 8
  binary: false    # true for Table I
  patience: 4      # the paper gives no number of epochs; on a CPU core this takes hours
  epochs: 20
  run_folds: 1
