# Only the log, --trust or a quorum of distinct voters settles a difference.
- case: members that agree
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 90}
    - {name: m2, of: 2, log: [50, 100], db: 100}
  want: [result 100 from m2 as-is]

- case: a backup does not overrule a member
  voters: 3
  sources:
    - {name: m2, of: 2, log: [50, 100], db: 100}
    - {name: nightly, db: 95, odd: 3}
  want: [conflict differ, m2 is disputed, nightly is disputed]

- case: nor do two copies of a db
  voters: 3
  sources:
    - {name: m2, of: 2, log: [50, 100], db: 100}
    - {name: one, db: 100, odd: 3}
    - {name: two, db: 100, odd: 3}
  want: [conflict differ, m2 is disputed, one is disputed, two is disputed]

- case: nor a member with its own copy
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, odd: 3}
    - {name: m1.copy, of: 1, log: [50, 100], db: 100, odd: 3}
    - {name: m2, of: 2, log: [50, 100], db: 100}
  want: [conflict differ, m1 is disputed, m1.copy is disputed, m2 is disputed]

- case: two voters of three outvote the third and its backup
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, odd: 3}
    - {name: m2, of: 2, log: [50, 100], db: 99}
    - {name: m3, of: 3, log: [50, 100], db: 98}
    - {name: nightly, db: 95, odd: 3}
  want:
    - result 100 from m2 as-is
    - m1 is diverged by a quorum
    - nightly is diverged by a quorum
    - assumes outvoted m1
    - assumes outvoted nightly

- case: two voters of five do not
  voters: 5
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, odd: 3}
    - {name: m2, of: 2, log: [50, 100], db: 100}
    - {name: m3, of: 3, log: [50, 100], db: 100}
  want: [conflict differ, m1 is disputed, m2 is disputed, m3 is disputed]

- case: a learner has no vote
  voters: 3
  learners: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, odd: 3}
    - {name: m2, of: 2, log: [50, 100], db: 100}
    - {name: m4, of: 4, log: [50, 100], db: 100}
  want: [conflict differ, m1 is disputed, m2 is disputed, m4 is disputed]

- case: nor has a voter from before the difference
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, odd: 40}
    - {name: m2, of: 2, log: [50, 100], db: 100}
    - {name: m3, of: 3, log: [10, 20], db: 20}
  want: [conflict differ, m1 is disputed, m2 is disputed]

- case: trust outranks a quorum
  voters: 3
  trust: m1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100}
    - {name: m2, of: 2, log: [50, 100], db: 100, odd: 3}
    - {name: m3, of: 3, log: [50, 100], db: 100, odd: 3}
  want: [result 100 from m1 as-is, m2 is diverged by trust, m3 is diverged by trust, assumes trusted m2, assumes trusted m3]

- case: the log outranks both
  voters: 3
  trust: m2
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100}
    - {name: m2, of: 2, log: [50, 100], db: 100, skipped: 70}
    - {name: m3, of: 3, log: [50, 100], db: 100, skipped: 70}
  want: [result 100 from m1 as-is, m2 is diverged by the log, m3 is diverged by the log]

- case: a db that skipped an entry is still a witness to older rows
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, odd: 3}
    - {name: m2, of: 2, log: [50, 100], db: 100, skipped: 70}
  want: [conflict differ, m1 is disputed, m2 is disputed]

- case: so is a damaged one, at the price of a loss
  voters: 3
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, odd: 3}
    - {name: m2, of: 2, log: [50, 100], db: 100, damaged: true}
  want: [result 100 from m1 as-is, m2 is damaged, loss dissent]

- case: a sound db stands where an older etcd may have applied an entry otherwise
  voters: 1
  sources:
    - {name: m1, of: 1, log: [50, 100], db: 100, doubt: 70}
    - {name: backup, db: 60}
  want: [result 100 from m1 as-is, assumes db-stands m1]
