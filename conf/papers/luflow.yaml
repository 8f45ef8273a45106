# LUFlow: trained on one day, tested on the next.
flows:
  path: ../../build/papers/luflow
  columns: {time: time_start, src_ip: src_ip, src_port: src_port, dst_ip: dest_ip, dst_port: dest_port, protocol: proto,
    bytes: [bytes_in, bytes_out], packets: [num_pkts_out, num_pkts_in], label: label}
  numeric: [avg_ipt, bytes_in, bytes_out, dest_port, entropy, num_pkts_out, num_pkts_in, total_entropy, duration]
  categorical: [dest_port, proto]
output: {path: ../../build/papers/labelled}
mlflow: {tracking_uri: sqlite:///../../build/papers/mlflow.db, experiment: papers}
training:
  protocol: forward
  days: 2020-07-08
  test_days: 2020-07-09
  folds: 3   # seeds
