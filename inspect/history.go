package inspect

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// HistoryOptions tunes History and StoredValue.
type HistoryOptions struct {
	Access Access
	// With names more backups or members to draw on. It serves when no source is given, and this node's etcd is meant.
	With []string
	// Trust names the source to believe where they disagree and nothing proves which is right.
	Trust string
	// ShowSecrets includes the data of Kubernetes Secrets in a History.
	ShowSecrets bool
}

// KeyHistory is every version of a key that any source still holds.
type KeyHistory struct {
	SchemaVersion int    `json:"schema_version"`
	Key           string `json:"key"`
	// ExactKey is set when the key is not UTF-8, which JSON cannot hold.
	ExactKey []byte `json:"key_base64,omitempty"`
	// Versions has the oldest first, and is never empty.
	Versions []KeyVersion `json:"versions"`
	// Notes says what limits the answer.
	Notes []string `json:"notes,omitempty"`
	// Unsettled is set if the key may have changed since the last of Versions.
	Unsettled bool `json:"unsettled,omitempty"`
	// Undelete is the shell command that brings the key back, if it is gone.
	Undelete string `json:"undelete,omitempty"`
}

// KeyVersion is one put or delete of a key. What no source records is nil.
type KeyVersion struct {
	Revision *int64 `json:"revision"`
	// Index is that of the raft entry that made it.
	Index   *uint64 `json:"index"`
	Deleted bool    `json:"deleted"`
	// FoundIn says in which parts of Sources it was found. It is empty for a delete that shows only in the key being gone.
	FoundIn []Part   `json:"found_in"`
	Sources []string `json:"sources"`
	// UID is the Kubernetes object's.
	UID *string `json:"uid"`
	// Lease is the ID of the key's lease in hex, or empty.
	Lease string `json:"lease,omitempty"`
	// Diff is what changed since the version before it in the list. It is empty for the first version after a delete.
	Diff []string `json:"diff,omitempty"`
	// Created is set if this put is known to have made the key.
	Created bool `json:"created"`
	// Value is the stored bytes, unless they are a Secret's and ShowSecrets is not set.
	Value []byte `json:"value,omitempty"`
	// Object is a Kubernetes value that decodes, in the form that an unstructured.Unstructured holds.
	Object map[string]any `json:"object,omitempty"`
	// Encryption is PROVIDER:VERSION:KEY_NAME for a value that is encrypted at rest.
	Encryption string `json:"encryption,omitempty"`
	// Note says what is left out of Value or Object, and why.
	Note string `json:"note,omitempty"`
}

// Part is where in a source a version was found. It is a string.
type Part = history.Part

// The parts of a source.
const (
	InDB     = history.InDB
	InBackup = history.InBackup
	InWAL    = history.InWAL
	// InFreePages means a page that the db no longer uses, and has yet to overwrite. Such a page has no checksum.
	InFreePages = history.InFreePages
	// InOldValue is kine's copy of a version in the row that replaced it.
	InOldValue = history.InOldValue
)

// History lists every version of a key that the db, the WAL, free pages or a backup still holds. The sources must be of
// one cluster. key is a key, or kind/namespace/name for a Kubernetes object. It is an error if no source has the key.
func History(ctx context.Context, sources []string, key string, opts HistoryOptions) (*KeyHistory, error) {
	var h *KeyHistory
	err := history.Read(ctx, sources, opts.timeline(), func(t *history.Timeline) error {
		found, err := t.History(key, opts.ShowSecrets)
		if err == nil {
			h = newKeyHistory(found, opts.Access)
		}
		return err
	})
	return h, Explain(err, opts.Access)
}

// StoredValue returns the bytes that a key was given at a revision, exactly as stored. It does not hide a Secret's.
func StoredValue(ctx context.Context, sources []string, key string, revision int64, opts HistoryOptions) ([]byte, error) {
	if revision <= 0 {
		return nil, Explain(errs.Usagef("a revision is a whole number from 1 up"), opts.Access)
	}
	var value []byte
	err := history.Read(ctx, sources, opts.timeline(), func(t *history.Timeline) (err error) {
		value, err = t.Stored(key, etcd.Revision(revision))
		return err
	})
	if err != nil {
		return nil, Explain(err, opts.Access)
	}
	return value, nil
}

func (opts HistoryOptions) timeline() history.Options {
	return history.Options{Access: session.Options(opts.Access), With: opts.With, Trust: opts.Trust}
}

func newKeyHistory(h *history.History, access Access) *KeyHistory {
	return &KeyHistory{
		SchemaVersion: jsonout.SchemaVersion, Key: h.Key, ExactKey: jsonout.Exact(h.Key),
		Versions: xslices.Map(h.Versions, newKeyVersion), Notes: h.Notes, Unsettled: h.Unsettled,
		Undelete: access.format(h.Undelete),
	}
}

func newKeyVersion(v history.Version) KeyVersion {
	out := KeyVersion{
		Revision: (*int64)(v.Revision), Index: (*uint64)(v.Index), Deleted: v.Deleted, Created: v.Created,
		FoundIn: v.FoundIn, Sources: v.Sources, UID: v.UID, Diff: v.Diff,
		Value: v.Value, Object: v.Object, Encryption: v.Encryption, Note: v.Note,
	}
	if v.Lease != 0 {
		out.Lease = v.Lease.String()
	}
	return out
}
