package inspect

import (
	"context"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/history"
)

// DeletionsOptions says which deletions to list.
type DeletionsOptions struct {
	Access Access
	// With and Trust are as in HistoryOptions.
	With  []string
	Trust string
	// Prefix keeps only the keys that start with it.
	Prefix string
	// Since keeps only the deletions that came, or may have come, at or after this revision.
	Since int64
	// Until keeps only those at or before this revision, unless it is 0.
	Until int64
	// SinceTime and UntilTime keep only those that came, or may have come, between two times. Each may be zero.
	SinceTime, UntilTime time.Time
}

// DeletionReport says what was deleted, when, and why as far as the data shows.
type DeletionReport struct {
	SchemaVersion int `json:"schema_version"`
	// Deletions has the oldest first.
	Deletions []Deletion `json:"deletions"`
	// Cascades has those first that are most likely to be accidents.
	Cascades []Cascade `json:"cascades"`
	// Reach says how far back every deletion is known, and Notes what else limits the answer.
	Reach string   `json:"reach"`
	Notes []string `json:"notes,omitempty"`
}

// Deletion is the deletion of one key. What no source records is nil.
type Deletion struct {
	Key string `json:"key"`
	// ExactKey is set when the key is not UTF-8, which JSON cannot hold.
	ExactKey []byte `json:"key_base64,omitempty"`
	Revision *int64 `json:"revision"`
	// Index is that of the raft entry that deleted it.
	Index *uint64 `json:"index"`
	// UID is the Kubernetes object's.
	UID *string `json:"uid"`
	// Cause is the likely one, and Evidence lists what points to it.
	Cause    Cause    `json:"cause"`
	Evidence []string `json:"evidence"`
	// Cascade is the ID of the one that it is part of.
	Cascade int `json:"cascade"`
	// Recreated is set if the key exists again, and Recoverable if some version from before the deletion is left.
	Recreated   bool `json:"recreated"`
	Recoverable bool `json:"recoverable"`
	// Unsettled is set if the sources cannot show whether the key exists now, so that Recreated is only the last known.
	Unsettled bool `json:"unsettled,omitempty"`
}

// Cascade is a deletion with all that it set off. What no source records is nil.
type Cascade struct {
	// ID is its position in the report, from 1.
	ID int `json:"id"`
	// Summary says what went first, and Cause and Evidence say why.
	Summary  string   `json:"summary"`
	Cause    Cause    `json:"cause"`
	Evidence []string `json:"evidence"`
	// Request describes the raft entry at Index that deleted it, if a log holds that.
	Request string  `json:"request,omitempty"`
	Index   *uint64 `json:"index"`
	// FirstRevision is the one at which the deletion began, and LastRevision that of the last key to go.
	FirstRevision *int64    `json:"first_revision"`
	LastRevision  *int64    `json:"last_revision"`
	Time          TimeRange `json:"time"`
	// Keys counts the deleted keys, and StillGone those that have not been created again.
	Keys      int `json:"keys"`
	StillGone int `json:"still_gone"`
	// Unsettled counts those of StillGone that may have been created again.
	Unsettled int `json:"unsettled,omitempty"`
	// Undelete is the shell command that brings the keys back, and Restore the one that takes the whole cluster back to
	// just before. Either is empty if the sources do not allow it.
	Undelete string `json:"undelete,omitempty"`
	Restore  string `json:"restore,omitempty"`
}

// TimeRange is when something happened. etcd records no time, so it rests on the timestamps of the Kubernetes objects
// that were written before and after. Either end is nil if there is none.
type TimeRange struct {
	After  *time.Time `json:"after"`
	Before *time.Time `json:"before"`
	// Estimate is always set.
	Estimate bool `json:"estimate"`
	// FromNames is set if the data has no timestamps, and the ends are the times in the names of backups.
	FromNames bool `json:"from_backup_names,omitempty"`
}

// Cause is the likely reason for a deletion; etcd does not record who asked for one. It is a string, and later releases
// may add causes.
type Cause = history.Cause

// The causes. A deletion gets the first that fits.
const (
	// CauseLeaseEnded means that the key's lease was revoked or had expired.
	CauseLeaseEnded = history.LeaseEnded
	// CauseRangeDelete means that one request deleted a range of keys.
	CauseRangeDelete = history.RangeDelete
	// CauseNamespaceDeleted means that the object's namespace was terminating.
	CauseNamespaceDeleted = history.NamespaceDeleted
	// CauseDefinitionDeleted means that the object's CustomResourceDefinition was terminating.
	CauseDefinitionDeleted = history.DefinitionDeleted
	// CauseInvalidOwner means that an owner reference held a live owner's UID, with the wrong type or namespace.
	CauseInvalidOwner = history.InvalidOwner
	// CauseOwnerDeleted means that the object's owners were gone or terminating.
	CauseOwnerDeleted = history.OwnerDeleted
	// CauseNameReused means that the object belonged by name to one that had lately been deleted and created again.
	CauseNameReused = history.NameReused
	// CauseDirect means that none of these fits: someone deleted it.
	CauseDirect = history.Direct
)

// Deletions lists the deletions that the sources still show, grouped into cascades. The sources must be of one cluster.
func Deletions(ctx context.Context, sources []string, opts DeletionsOptions) (*DeletionReport, error) {
	asked := history.Range{Since: etcd.Revision(opts.Since), Until: etcd.Revision(opts.Until), SinceTime: opts.SinceTime, UntilTime: opts.UntilTime}
	if err := asked.Validate(); err != nil {
		return nil, Explain(err, opts.Access)
	}
	var r *DeletionReport
	timeline := HistoryOptions{Access: opts.Access, With: opts.With, Trust: opts.Trust}.timeline()
	timeline.Range = asked
	err := history.Read(ctx, sources, timeline, func(t *history.Timeline) error {
		found, err := t.Deletions(opts.Prefix, asked)
		if err != nil {
			return err
		}
		r = &DeletionReport{
			SchemaVersion: jsonout.SchemaVersion, Reach: found.Reach, Notes: found.Notes,
			Deletions: xslices.Map(found.Deletions, newDeletion),
			Cascades:  xslices.Map(found.Cascades, func(c *history.Cascade) Cascade { return newCascade(c, opts.Access) }),
		}
		return nil
	})
	return r, Explain(err, opts.Access)
}

func newDeletion(d *history.Deletion) Deletion {
	return Deletion{
		Key: d.Key, ExactKey: jsonout.Exact(d.Key), Revision: (*int64)(d.Revision), Index: (*uint64)(d.Index), UID: d.UID,
		Cause: d.Cause, Evidence: d.Evidence, Cascade: d.Cascade,
		Recreated: d.Recreated, Recoverable: d.Recoverable, Unsettled: d.Unsettled,
	}
}

func newCascade(c *history.Cascade, access Access) Cascade {
	return Cascade{
		ID: c.ID, Summary: c.Summary, Cause: c.Cause, Evidence: c.Evidence, Request: c.Request, Index: (*uint64)(c.Index),
		FirstRevision: (*int64)(c.FirstRevision), LastRevision: (*int64)(c.LastRevision), Time: TimeRange(c.Time),
		Keys: c.Keys, StillGone: c.StillGone, Unsettled: c.Unsettled,
		Undelete: access.format(c.Undelete), Restore: access.format(c.Restore),
	}
}
