package redact

import (
	"slices"
	"strings"
	"syscall"
)

// The sentences that other packages put into Facts. One that is reworded there is withheld until it is reworded here.

func (r *Redactor) knownSource(name string) string {
	if r.sources[name] {
		return r.Source(name)
	}
	return r.hash(name)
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
	fromGo := []string{"EOF", "unexpected EOF", "context canceled", "context deadline exceeded", "i/o timeout", "runtime error"}
	return slices.Contains(fromGo, s)
}
