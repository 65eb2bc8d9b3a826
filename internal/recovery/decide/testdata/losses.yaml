# What a result lacks, or cannot be shown to hold.
- case: a backup alone
  sources:
    - {name: backup, db: 60}
  want: [result 60 from backup as-is]

- case: a gap between a backup and the log
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 20}
  want: [result 100 from m1 as-is, loss gap]

- case: a db ahead of its log
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 110}
  want: [result 110 from m1 as-is, loss db-ahead]

- case: a db that skipped an entry, with nothing better
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, skipped: 70}
  want: [result 100 from m1 as-is, m1 is diverged by the log, loss contradicted]

- case: a damaged db is salvaged only if nothing exact reaches as far
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, damaged: true}
    - {name: backup, db: 20}
  want: [result 100 from m1 salvaged, m1 is damaged, loss salvage]

- case: and not if something does
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, damaged: true}
    - {name: backup, db: 60}
  want: [result 100 from backup as-is, m1 is damaged]

- case: a torn write is assumed, not lost
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, ending: torn}
  want: [result 100 from m1 as-is, assumes unfinished-write m1]

- case: a truncated log is a loss
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, ending: truncated}
  want: [result 100 from m1 as-is, loss bad-ending]

- case: unless the other logs meet every majority
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 101], db: 101, ending: truncated}
    - {name: m2, of: 2, log: [50, 100], db: 100}
    - {name: m3, of: 3, log: [50, 100], db: 100}
  want: [result 101 from m1 as-is]

- case: one log of three
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100}
  want: [result 100 from m1 as-is, loss few-logs]

- case: a learner's log does not count
  voters: 3
  learners: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100}
    - {name: m4, of: 4, log: [50, 100], db: 99}
  want: [result 100 from m1 as-is, loss few-logs]

- case: not even beside a lone voter that is absent
  voters: 1
  learners: 1
  sources:
    - {name: m2, of: 2, log: [50, 100], db: 100}
  want: [result 100 from m2 as-is, loss few-logs]

- case: one log of two is enough
  voters: 2
  sources:
    - {name: m2, of: 2, log: [50, 100], db: 100}
  want: [result 100 from m2 as-is]

- case: until a third voter is added
  voters: 3
  joined: 100
  sources:
    - {name: m2, of: 2, log: [50, 100], commit: 99, db: 99}
  want: [result 100 from m2 as-is, loss few-logs]

- case: a wiped member's log does not count
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100}
    - {name: m2, of: 2, log: [1, 3], term: 1, born: empty}
  want: [result 100 from m1 as-is, loss few-logs]

- case: a newer backup outranks a deposed leader's tail
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 108], commit: 100, db: 100}
    - {name: backup, db: 105, term: 3, pastCommit: true}
  want: [result 105 from backup as-is, loss tail-replaced, loss few-logs]

- case: that tail is no point to restore to
  voters: 3
  at: 104
  sources:
    - {name: m1, of: 1, log: [50, 108], commit: 100, db: 100}
  want: [unreachable]

- case: a committed point is, from one log
  voters: 3
  at: 95
  sources:
    - {name: m1, of: 1, log: [50, 108], commit: 100, db: 90}
  want: [result 95 from m1 as-is]
