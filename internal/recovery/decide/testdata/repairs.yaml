# The state that one member may be given in place of its db.
- case: a lone member takes its whole log
  voters: 1
  repair: m1
  sources:
    - {name: m1, of: 1, log: [50, 108], commit: 100, db: 90}
  want: [result 108 from m1 as-is, repair m1 to 108 lone]

- case: one of several stops at its commit index, and keeps its tail
  voters: 3
  repair: m1
  sources:
    - {name: m1, of: 1, log: [50, 108], commit: 100}
    - {name: m2, of: 2, log: [50, 108], commit: 100, db: 90}
  want: [result 108 from m2 as-is, repair m1 to 100 tail-own]

- case: a peer that ran on supplies the term and the members
  voters: 3
  repair: m1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: m2, of: 2, log: [90, 200], db: 200}
  want: [result 200 from m2 as-is, repair m1 to 200 past-own-log]

- case: a backup from before 3.5 supplies neither
  voters: 3
  repair: m1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 200, noTerm: true}
  want: [result 200 from backup as-is, loss db-ahead, loss few-logs, repair m1 to 200 no-term no-members past-own-log]

- case: a backup past the log that the log did not write is not installed
  voters: 3
  repair: m1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 200, untied: true, lineage: {sameUID: 1, behind: 1}}
  want: [result 200 from backup as-is, loss db-ahead, loss few-logs, repair m1 to 200 no-members past-own-log lossy]

- case: a gap leaves no exact state
  voters: 3
  repair: m1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 20}
  want: [result 100 from m1 as-is, loss gap, loss few-logs, repair m1 to 100 lossy]
