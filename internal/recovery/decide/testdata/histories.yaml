# Equal IDs prove nothing. A restore, a reset or a wipe starts another history.
- case: two clusters
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100}
    - {name: other, of: 1, log: [50, 100], db: 100, cluster: 1}
  want: [conflict two-clusters]

- case: two logs that part
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100}
    - {name: twin, of: 1, log: [50, 120], db: 120, history: 1}
  want: [conflict fork]

- case: trust picks one, though the other is ahead
  voters: 1
  trust: m1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100}
    - {name: twin, of: 1, log: [50, 120], db: 120, history: 1}
  want: [result 100 from m1 as-is, twin is foreign, assumes trusted twin]

- case: a restored cluster outranks a dir from before the restore
  voters: 1
  sources:
    - {name: m1, of: 1, log: [1, 40], db: 40, born: restored, history: 1}
    - {name: old, of: 1, log: [500, 900], db: 900, term: 5}
  want: [result 40 from m1 as-is, old is foreign before-restore, loss superseded]

- case: with no clock to order them, the restore is named
  voters: 1
  sources:
    - {name: m1, of: 1, log: [1, 40], db: 40, born: restored, history: -1}
    - {name: old, of: 1, log: [500, 900], db: 900, term: 5}
  want: [result 900 from old as-is, loss unordered]

- case: a lower log with a higher term is not an earlier part
  voters: 1
  sources:
    - {name: m1, of: 1, log: [20, 40], db: 40, term: 7}
    - {name: old, of: 1, log: [500, 900], db: 900, term: 5}
  want: [conflict out-of-order]

- case: a member that only lags is
  voters: 3
  sources:
    - {name: m1, of: 1, log: [20, 40], db: 40}
    - {name: m2, of: 2, log: [500, 900], db: 900, term: 5}
  want: [result 900 from m2 as-is, assumes only-lags m1]

- case: force-new-cluster outranks the members that it removed
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 90], db: 90, reset: 80, history: 1}
    - {name: m2, of: 2, log: [50, 120], db: 120}
  want: [result 90 from m1 as-is, m2 is foreign before-restore, loss superseded]

- case: two wiped members do not outvote the one with the data
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 300], db: 300}
    - {name: m2, of: 2, log: [1, 9], db: 9, born: empty, history: 1}
    - {name: m3, of: 3, log: [1, 9], db: 9, born: empty, history: 1}
  want: [conflict emptied, m2 is foreign started-empty, m3 is foreign started-empty]

- case: a restored db under the old log
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 300], db: 1, justRestored: true}
  want: [conflict restored-under-old-log, m1 is foreign]

- case: another cluster's backup
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100}
    - {name: backup, db: 400, stranger: true}
  want: [conflict strangers, backup is foreign]

- case: a backup that shares nothing with a log whose db is gone
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 60, untied: true}
  want: [conflict no-link]
