# Yin et al., 2017: trained on KDDTrain+, tested on KDDTest+ (or kdd-test-21).
flows:
  path: ../../build/papers/kdd-train
  preset: nsl-kdd
output: {path: ../../build/papers/labelled}
mlflow: {tracking_uri: sqlite:///../../build/papers/mlflow.db, experiment: papers}
training:
  network: {name: yin}   # the paper's grid is over widths and learning_rate
  protocol: test-table
  test_path: ../../build/papers/kdd-test
  binary: false
  folds: 3   # seeds
  epochs: 100
