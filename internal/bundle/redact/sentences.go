package redact

import (
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// The sentences that other packages put into Facts. One that is reworded there is withheld until it is reworded here.

var accounts = newPhrasebook(`
	the cluster may have been restored from a backup, whose keys are in no source; only the writes in the log are kept
	no source holds entry {n} (1 entry), so the writes in them are lost. Later entries are applied without them, and may come out differently than they did; the last exact state is index {n}, revision {n}
	no source holds entries {n} to {n} ({n} entries), so the writes in them are lost. Later entries are applied without them, and may come out differently than they did; the last exact state is index {n}, revision {n}
	{n} {key|keys} set right from the log, under new revisions and versions
	{n} {key|keys} came from stale copies and may have been deleted since
	{n} {key|keys} found on stale pages only had most likely been deleted, and stay out
	{db} does not match the log, and no earlier state is at hand to rebuild it from
	{db} is damaged and was salvaged: {n} {row|rows} proven by its tree, {n} {row|rows} inferred from loose pages. It cannot be proven that no key is missing, or that none had been deleted
	revisions {n} to {n} are lost
	keys last written between revisions {n} and {n} may be missing
	these buckets come from their newest loose copy: {buckets}
	the etcd that wrote the log may have made something else of entry {n} than replay does: {account}
	--force-new-cluster wrote it over entries that the db may have applied already
	it carries an old auth revision, which releases before 3.5 counted differently
	auth denies it by a rule on transactions that older patch releases lack
	NOSPACE refuses its nested put, which older patch releases overlook
	it grants a permission on an empty range of keys, which older patch releases accept
	auth denies it under an alarm, when older patch releases check no permissions
	auth denies it by a rule on leases that etcd 3.2 lacks
	an alarm refuses it, but both kinds were raised, and releases before 3.6 then heed only the last change
	it asks for a longer lease than newer patch releases allow
	keys that one revision deletes and puts again are lost in a compaction at that revision, and later requests use them
	it adds one more learner, which only a raised --max-learners allows
	{db} and what is left of {db} hold different bytes, and only another source or --trust can say which is right
	{db} holds revision {n}, but the result reaches only {n}
	{source} has committed entries up to {n}, but no source holds any past {n}
	{source} has a raft snapshot at index {n}, but no source holds anything past {n}
	there is no log, so writes after index {n}, which the db had not yet taken, cannot be ruled out
	the db is at index {n} but the log ends at {n}, so more writes may have followed
	the last WAL segment of {source} has been truncated inside a record, so entries after {n} may be lost
	the last WAL segment of {source}, {file}, holds no record, so entries after {n} may be lost
	garbage covers the end of the log of {source} from inside a record on, so acknowledged entries after {n} may be under it
	the log of {source} ends in bytes that do not decode, and with its consistent index lost, nothing shows that no applied entry after {n} is under them
	the log of {source} ends in {n} bytes that do not decode, past both the commit and the consistent index. They are taken for a write that was never acknowledged
	records follow the damage at the end of the log of {source}, so an acknowledged entry after {n} may be lost in it
	the last record in the log of {source} was written whole and has changed since, so an acknowledged entry after {n} may be lost in it
	{db} has applied entries up to {n}, but the result reaches only {n}
	{source} is later than the log, whose uncommitted entries from {n} on are left out, so writes after index {n} cannot be ruled out
	{db} looks like a damaged copy of what the first entries of the log write, and is set right from those. They may instead have failed; a peer or a backup would show it
	{db} was left there from before the member was restored, and is not used. To restore from it instead, give that file as the only source
	entries past the consistent index of {db} put the values of its last rows. Either it has applied them already or they repeat those values, and only a later db would show which
	{db} is from before the restore or --force-new-cluster that {source} went on from, and is left out with whatever only it holds. Leave it out of the sources, or choose it with --trust
	the log of {source} begins with a restore, and nothing shows that to be older than the log of {source}. If it is newer, the writes since it are left out; --trust decides
	the whole logs of only {n} of {n} voters are at hand; {members} could have acknowledged later writes by themselves. Add one of their data dirs as a source to rule that out
	a snapshot has no v2 store, so these v2 keys are dropped

	# Assumptions.
	{source} only lags behind. Its log ends before the leading one starts, so no entry shows that they are one history
	{db} is wrong, since {n} voters agree against it. The log does not reach back far enough to prove that
	{db} is right, though replay gives something else from entry {n}: {account}
	{db} is from before a restore. It holds an earlier state of the same keys, and is left out
	{db} is right as it is. No log or other member at hand can confirm its rows
	{db} is right in its rows before revision {n}. No log or other member at hand can confirm those

	# Conflicts.
	{db} and the log of {source} cannot be shown to share a history: they have no write in common
	the WAL of {source} has segments of two members, such as {file}; move the stray ones out of it
	{source} belongs to cluster {id} and {source} to cluster {id}
	the logs of {source} and {source} hold different entries at index {n}, so they are two histories under one cluster ID
	the log of {source} has lower indices than that of {source} and cannot be older, so they are two histories under one cluster ID
	{source} started again on an empty data dir after {source} had stopped, so they are two histories under one cluster ID
	{db} comes from a restore, and the WAL beside it is from before that restore
	{db} is from another history than the log of {source}: it is not what that log leads to at its index
	the rebuilt state failed its check: {}
	{db} and {db} are from different histories: they have no row in common
	{db} is not what its log leads to, and holds {n} {row|rows} that the log does not explain
	{db} and {db} differ, and the log does not reach back to where they part: they hold different bytes for {key}
	{db} and {db} differ, and the log does not reach back to where they part

	# kine.
	another copy holds other bytes for {n} {key|keys}, and nothing shows which is right; --trust decides
	the last row of {n} {key|keys} cannot be read, and no version is left
	the last row of {n} {key|keys} cannot be read, so an older version stays
	the rows of revisions {numbers} cannot be read, and no index names them, {account}
	no source has a row for revision {numbers}, {account}
	a damaged frame of the -wal has left a page out of date, {account}
	so a key may be missing, out of date, or back after a delete
	the -wal has lost its last {n} {frame|frames}, so any write after revision {n} is lost
	the indexes contradict {n} {row|rows}, kept as the table has it
	the copy is older than the last compaction, so any later change to what it brings back is lost
	no source holds {owners}, which other objects name as their owner
	no source holds {owners}, which other objects name as their owner. It may have vanished; an older copy as a second source brings it back
	{key} is set right from {source}, under a new revision: {account}
	{key} {still |}names it as its owner
	its delete, revision {n}, is missing
	its row, {n}, is missing, though compaction has not come that far
	it is live in {source} at revision {n}, and no revision since then has deleted it
	it has gone back to a version from before revision {n}
	{source} is etcd's, and cannot be joined with kine's database
	{source} and {source} are from different histories: they differ at revision {n}
	{source} and {source} cannot be shown to share a history: they have no row in common
	it reaches revision {n}; {accounts}
	{source} has lost rows
	the rows of {source}

	# The best source, and the base.
	it is the only source
	it reaches index {n} at term {n}; {accounts}
	{source} holds wrong data
	{source} is of another history
	{source} reaches {n} at the earlier term {n}
	{source} reaches {n}
	an empty store
	{db}, wound back to index {n}
	{db} at index {n}
`)

// account redacts what the engine says of its result.
func (r *Redactor) account(s string) string {
	safe, _ := accounts.match(r, s)
	return safe
}

func (r *Redactor) knownSource(name string) string {
	if r.sources[name] {
		return r.Source(name)
	}
	return r.hash(name)
}

var dbNames = newPhrasebook(`
	the db of {source}
	snap/{file} of {source}
	an empty store
`)

func (r *Redactor) db(s string) string {
	if safe, known := dbNames.match(r, s); known && !r.sources[s] {
		return safe
	}
	return r.knownSource(s)
}

var entries = newPhrasebook(`
	txn: {writes}
	a new leader's first entry
	{add|remove|update|promote} member {id}
	{add|remove|update|promote} member {id} {urls}
	member {id} is "{member}" at {urls}
	cluster version {version}
	v2 {PUT|POST|DELETE|QGET|SYNC|GET} {key}
	grant lease {id} for {n} s
	revoke lease {id}
	compact at revision {n}
	list alarms (a health check)
	{raise|clear} {NOSPACE|CORRUPT} for member {id}
	auth {enable|disable|status}
	auth {authenticate|user|role} {}
`)

var writes = newPhrasebook(`
	{maybe |}put {key} ({size})
	{maybe |}put {key} ({size}, lease {id})
	{maybe |}delete [{key}, {key})
	{maybe |}delete {key}
	{n} more
`)

// entry redacts what wal.Describe says of an entry.
func (r *Redactor) entry(s string) string {
	s, _, _ = strings.Cut(s, " (user ")
	if slices.Contains(wal.OpNames, s) {
		return s
	}
	if safe, known := entries.match(r, s); known {
		return safe
	}
	safe, _ := writes.match(r, s)
	return safe
}

var nextWrite = regexp.MustCompile(`(, | and )(?:maybe |put |delete |\d+ more$)`)

func (r *Redactor) writes(list string) string {
	at := nextWrite.FindStringSubmatchIndex(list)
	if at == nil {
		safe, _ := writes.match(r, list)
		return safe
	}
	return r.writes(list[:at[2]]) + list[at[2]:at[3]] + r.writes(list[at[3]:])
}

var objectFaults = newPhrasebook(`
	its owner reference names {api} {kind}, but its UID is that of the {api} {kind} {name}
	its owner reference points to {kind} {name} in namespace {name}, where only objects of that namespace may
	its owner reference names {kind} {name}, but its UID is that of {name}
	its owner reference names {api}, which is not a version in which {kind} is served
	its owner reference to {kind} {name} has no UID
	its owner reference names {kind} {name}, which was deleted lately
	its owner reference has the UID {name}, which is not that of the live {kind} {name}
	its owner reference names {kind} {name} (UID {name}), which does not exist
	{aescbc|aesgcm|secretbox|kms}:{api}:{secret}: the encryption config has no key of that name
	{aescbc|aesgcm|secretbox|kms}:{api}:{secret}: the key of that name in the encryption config does not open it
	{type}: stored as {api}, while its definition lists only {apis}
	it is not a Kubernetes object in protobuf, JSON or CBOR
	its encryption prefix is cut short
	its protobuf envelope is broken
	its {metadata|CBOR|JSON} does not decode: {}
	its protobuf does not decode as a {kind}
	it does not decode as a {kind}: {}
`)

func (r *Redactor) objectFault(s string) string {
	safe, _ := objectFaults.match(r, s)
	return safe
}

// SQLite's own words quote page numbers from damaged pointers, so only row numbers stay.
var complaints = newPhrasebook(`
	row {n} missing from index {kine_name_index|kine_name_id_index|kine_id_deleted_index|kine_prev_revision_index|kine_name_prev_revision_uindex}
	wrong # of entries in index {}
	non-unique entry in index {}
	{database disk image is malformed|file is not a database} ({n})
	database disk image is malformed{}
	*** in database main ***{}
	malformed database schema{}
`)

func (r *Redactor) complaint(s string) string {
	safe, _ := complaints.match(r, s)
	return safe
}

var supervisors = newPhrasebook(`
	process {n} ({program}) runs etcd on it
	the kubelet is running and will start {path}
	the systemd unit {path} is {active|activating|reloading|deactivating}
	the systemd unit {path} is in a state that systemctl does not tell
`)

func (r *Redactor) supervisor(s string) string {
	safe, _ := supervisors.match(r, s)
	return safe
}

var failures = newPhrasebook(`
	there is nothing to rebuild from: {source} has no readable db and no log entry
	there is nothing to rebuild from: no row of {source} can be read
	the rebuilt state failed its check: {}
	the db was written by a big-endian machine, such as s390x, and this tool reads only little-endian ones
	it is a data dir of etcd 2, and this tool reads those of 3.{n} to 3.{n}
	its table named kine does not have kine's columns
	it is an SQLite database with no table named kine
	replay entry {n}: {failure}
	etcd's own code failed: {failure}
	it is of a kind that etcd 3.7 does not know
	the cluster version does not decode: {}
	the archive is cut short or damaged: {failure}
	{gzip|zip}: {invalid checksum|invalid header|checksum error}
	entry {n} in {file} changed while it was being read; is etcd running?
	it is larger than the limit of {n} bytes
	it is empty
	it does not decode
	its checksum is wrong
	the v2 store does not decode: {}
	a member in the v2 store does not decode: {}
	{source} does not exist
	{source} is not an etcd data dir or backup: it is an empty folder
	{source} is not an etcd data dir or backup: {}
	read {source}: {failure}
	cannot read {source}: {failure}
	found no etcd on {}
	cannot use {source}: {}
`)

// Failure redacts an error. Its parts stay where they are known words of this program, of etcd or of the system.
func (r *Redactor) Failure(s string) string {
	const maxLength, maxParts = 4000, 8
	if len(s) > maxLength {
		return withheld
	}
	var out []string
	for parts := strings.SplitN(s, ": ", maxParts); len(parts) > 0; {
		safe, n := r.leadingError(parts)
		out, parts = append(out, safe), parts[n:]
	}
	return strings.Join(slices.Compact(out), ": ")
}

// leadingError redacts as many parts as make one known error, which may have colons of its own.
func (r *Redactor) leadingError(parts []string) (safe string, n int) {
	for n := len(parts); n > 0; n-- {
		s := strings.Join(parts[:n], ": ")
		if isSystemError(s) {
			return s, n
		}
		for _, match := range []func(*Redactor, string) (string, bool){failures.match, goErrors.match, (*Redactor).etcdMessage} {
			if safe, known := match(r, s); known {
				return safe, n
			}
		}
	}
	return withheld, 1
}

func isSystemError(s string) bool {
	for errno := range syscall.Errno(134) {
		if errno.Error() == s {
			return true
		}
	}
	return slices.Contains([]string{"EOF", "unexpected EOF", "context canceled", "context deadline exceeded", "i/o timeout", "runtime error"}, s)
}
