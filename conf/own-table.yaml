# Any CSV or Parquet table, with its roles written out. `lunet init FILE` proposes these.
flows:
  columns:
    time: started
    src_ip: client
    dst_ip: server
    dst_port: port
    protocol: proto
    bytes: [sent, received]        # added up
    label: verdict
  numeric: [duration, sent, received, port]
  categorical: [proto, state, port]
  normal: [clean]
  timezone: Europe/Paris           # for times written without a zone
