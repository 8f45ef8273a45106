# Wu and Guo, 2019, Table III.
flows:
  path: ../../build/papers/unsw-nb15
  preset: unsw-nb15
output: {path: ../../build/papers/labelled}
mlflow: {tracking_uri: sqlite:///../../build/papers/mlflow.db, experiment: papers}
training:
  network: {name: mlp}   # or svm, random-forest, adaboost, cnn, lstm, hast-ids, gradient-boosting
  protocol: random
  folds: 10
  epochs: 5
  run_folds: 2
