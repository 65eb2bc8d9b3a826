# Backups that have no row of the log's, beside a member whose db is gone.

- case: an object with the same UID joins an older backup
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 20, untied: true, lineage: {sameUID: 1, otherUID: 3}}
  want: [result 100 from backup as-is, loss gap, assumes same-lineage backup]

- case: other UIDs refuse it, though revisions are equal
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 20, untied: true, lineage: {otherUID: 5, sameRevision: 5}}
  want: [conflict no-link]

- case: a copy of the cluster that has parted from it
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 20, untied: true, lineage: {sameUID: 9, sameRevision: 5, clashes: 1}}
  want: [conflict no-link]

- case: a stale read does not speak against it
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 20, untied: true, lineage: {sameUID: 9, sameRevision: 5, behind: 1}}
  want: [result 100 from backup as-is, loss gap, assumes same-lineage backup]

- case: two equal revisions join it where there are no UIDs
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 20, untied: true, lineage: {sameRevision: 2}}
  want: [result 100 from backup as-is, loss gap, assumes same-lineage backup]

- case: one may be chance
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 20, untied: true, lineage: {sameRevision: 1}}
  want: [conflict no-link]

- case: UIDs do not make replay on it exact
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 60, untied: true, lineage: {sameUID: 9}}
  want: [conflict no-link]

- case: trust joins it as a loss
  voters: 1
  trust: backup
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 20, untied: true, lineage: {}}
  want: [result 100 from backup as-is, loss gap, loss unjoined]

- case: the backup that a cluster was restored from
  voters: 1
  sources:
    - {name: m1, of: 1, log: [1, 100], born: restored}
    - {name: backup, db: 400, untied: true, lineage: {sameUID: 3}}
  want: [result 100 from backup seed, backup is foreign before-restore, loss seeded]

- case: nothing shows that it was restored from this one
  voters: 1
  sources:
    - {name: m1, of: 1, log: [1, 100], born: restored}
    - {name: backup, db: 400, untied: true, lineage: {}}
  want: [conflict no-link, backup is foreign]

- case: trust says that it was
  voters: 1
  trust: backup
  sources:
    - {name: m1, of: 1, log: [1, 100], born: restored}
    - {name: backup, db: 400, untied: true, lineage: {}}
  want: [result 100 from backup seed, backup is foreign before-restore, loss seeded]

- case: a backup past the log, with nothing in common with it
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 400, untied: true, lineage: {}}
  want: [conflict no-link]

- case: trust says that it is the later state
  voters: 1
  trust: backup
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 400, untied: true, lineage: {}}
  want: [result 400 from backup as-is, loss unjoined, loss db-ahead]

- case: the log is purged, and contradicts a backup that has its objects
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 400, untied: true, skipped: 60, lineage: {sameUID: 3}}
  want: [result 100 from backup seed, backup is foreign before-restore, loss gap, loss seeded]

- case: the log is purged, and contradicts a backup that has other objects
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100]}
    - {name: backup, db: 400, untied: true, skipped: 60, lineage: {otherUID: 3}}
  want: [conflict misfit, backup is foreign]
