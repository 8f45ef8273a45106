# Zeek logs on one machine, labelled from a list of past incidents.
flows:
  preset: zeek-conn
  known_attacks: known_attacks.csv
output:
  keep: [service, conn_state]      # passed through for the analysts
incidents:
  suppress:
    - {address: 10.1.0.250, class: scan, expires: 2027-12-31, reason: the weekly vulnerability scan}
