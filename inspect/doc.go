// Package inspect reads the data dirs and backups of stopped etcd members and says what is wrong with them. It never
// changes a source, and works on a read-only mount. A member that is running is asked how it is, unless [Access] says Offline.
//
// A source is a data dir, its member folder, a db file, a snapshot (plain, gzip, zstd, LZ4, zip or age), a tar or zip
// of a data dir, WAL segments by themselves, kine's state.db, a support bundle, ssh://[user@]host[:port]/path,
// k8s://NAMESPACE/STATEFULSET[/ORDINAL], or
// s3://BUCKET/KEY. With no source, a function finds this node's etcd.
//
// [Diagnose] says whether etcd will start and what to do next, and [Compare] says which members have diverged. [History]
// and [Deletions] look into the past, and [Diff] says what changed between two states. [MakeBundle] writes a redacted
// archive for support.
//
// Every error is an [*Error], which says whether a safety rule refused the job and what to run next. [WithProgress]
// follows long work, and cancelling the context stops it.
package inspect
