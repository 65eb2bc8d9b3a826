package redact

import (
	"slices"
	"strings"
	"syscall"
)

// Conclusions reach a bundle as fields. Errors are the exception: they come from many libraries and from the system, and
// arrive as text. These are the ones that may be kept. One that is reworded is withheld until it is reworded here.

func (r *Redactor) knownSource(name string) string {
	if r.sources[name] {
		return r.Source(name)
	}
	return r.hash(name)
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
	the disk cannot read {n} bytes at offset {n}
	the disk cannot read it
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
