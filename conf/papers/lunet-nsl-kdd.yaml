# Wu and Guo, 2019, Tables I and II: KDDTrain+ and KDDTest+ together, in stratified random folds.
flows:
  path: ../../build/papers/nsl-kdd
  preset: nsl-kdd
output: {path: ../../build/papers/labelled}
mlflow: {tracking_uri: sqlite:///../../build/papers/mlflow.db, experiment: papers}
training:
  network: {name: lunet-paper}
  protocol: random
  folds: 10        # the paper also has 2, 4, 6 and 8
  binary: false    # true for Table I
  patience: 4      # the paper gives no number of epochs, so it trains until validation stops improving
  epochs: 20       # at most; this and run_folds are what three CPU hours allow
  run_folds: 1
