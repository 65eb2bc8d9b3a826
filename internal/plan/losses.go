package plan

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// LossCause is a reason for which a plan loses acknowledged data, or cannot prove that it does not. The engine finds
// those that lie in the sources. This file has those that come of what a command does with the result.
type LossCause interface {
	// Loss puts it into words.
	Loss() Loss
}

// Loss is a loss as a report or a saved plan holds it.
type Loss struct {
	Kind verdict.LossKind `json:"kind"`
	Text string           `json:"text"`
	// Keys names the keys concerned, where they are known.
	Keys []string `json:"keys,omitempty"`
}

// Loss lets a loss that is already in words stand as its own cause.
func (l Loss) Loss() Loss { return l }

func (l Loss) String() string {
	if len(l.Keys) == 0 {
		return l.Text
	}
	return l.Text + ": " + prose.List(l.Keys, 5)
}

// MarshalJSON adds the keys in base64 if any is not UTF-8.
func (l Loss) MarshalJSON() ([]byte, error) {
	type plain Loss
	return json.Marshal(struct {
		plain
		ExactKeys [][]byte `json:"keys_base64,omitempty"`
	}{plain(l), jsonout.AllExact(l.Keys)})
}

// RenderLosses puts losses into words. The result is never nil.
func RenderLosses(causes []LossCause) []Loss { return xslices.Map(causes, LossCause.Loss) }

func lossf(kind verdict.LossKind, format string, args ...any) Loss {
	return Loss{Kind: kind, Text: fmt.Sprintf(format, args...)}
}

func hasLoss(causes []LossCause, kind verdict.LossKind) bool {
	return slices.ContainsFunc(causes, func(c LossCause) bool { return c.Loss().Kind == kind })
}

// DamagedCopy is the use of a backup or an archive that is not as it was written.
type DamagedCopy struct{ Source, Damage string }

// Loss implements LossCause.
func (c DamagedCopy) Loss() Loss {
	return lossf(verdict.UnprovenLoss, "%s is damaged: %s", c.Source, c.Damage)
}

// SupplantedRescue is the use of a member that something has put over the result of an earlier job.
type SupplantedRescue struct{ Source string }

// Loss implements LossCause.
func (c SupplantedRescue) Loss() Loss {
	return lossf(verdict.UnprovenLoss, "%s is not what the last job left there, and may lack keys that only that job's originals hold. "+
		"To keep those, undo that job first", c.Source)
}

// DBWithoutWAL is the use of a member's db alone, while the WAL in its data dir holds later writes.
type DBWithoutWAL struct{ Source, DataDir string }

// Loss implements LossCause.
func (c DBWithoutWAL) Loss() Loss {
	return lossf(verdict.UnprovenLoss, "%s is a member's db without its WAL, which holds later writes. To keep those, give the data dir: %s",
		c.Source, c.DataDir)
}

// UsersAndRoles are changes to auth that the log's requests show to have been made, and that no source holds.
type UsersAndRoles struct{ AuthOff bool }

// Loss implements LossCause.
func (c UsersAndRoles) Loss() Loss {
	const denied = "A write that etcd denied to its user may have been applied"
	if c.AuthOff {
		return lossf(verdict.UnprovenLoss, "the cluster had users, and no source holds them. The result has auth off, so any client can "+
			"read and write every key until you add them again and enable it. %s", denied)
	}
	return lossf(verdict.UnprovenLoss, "users or roles were changed, and no source shows how. One that was deleted may be back, and "+
		"one that was added is missing. %s", denied)
}

// V2Writes are the v2 keys that a new raft snapshot drops.
type V2Writes struct{ Keys []string }

// Loss implements LossCause.
func (c V2Writes) Loss() Loss {
	return Loss{Kind: verdict.V2Loss, Text: "the v2 writes since the last raft snapshot are dropped", Keys: c.Keys}
}

// OtherTables are the tables of kine's database that are not kine's own.
type OtherTables struct{ Names []string }

// Loss implements LossCause.
func (c OtherTables) Loss() Loss {
	return lossf(verdict.UnprovenLoss, "the new file has only kine's table, and not %s", prose.List(c.Names, 5))
}

// ChangedOriginal is an undo onto files that are no longer as their job left them.
type ChangedOriginal struct{ Kept, Command string }

// Loss implements LossCause.
func (c ChangedOriginal) Loss() Loss {
	return lossf(verdict.UnprovenLoss,
		"the original in %s is not as the %s left it, and may lack data. The files that it replaces are kept until cleanup", c.Kept, c.Command)
}

// LastOriginals is a cleanup of originals whose replacement is gone. Why says what shows that.
type LastOriginals struct{ Target, Kept, Why string }

// Loss implements LossCause.
func (c LastOriginals) Loss() Loss {
	return lossf(verdict.UnprovenLoss, "%s no longer holds what the last job installed (%s), so %s may be the only copy. undo brings it back",
		c.Target, c.Why, c.Kept)
}

// DeletedSince is an undo of a repair whose result has been deleted.
type DeletedSince struct{ Targets []string }

// Loss implements LossCause.
func (c DeletedSince) Loss() Loss {
	return lossf(verdict.UnprovenLoss,
		"the repaired member in %s has been deleted, and may have acknowledged more than its original holds", prose.List(c.Targets, 7))
}

// RanSince is an undo of targets that etcd or kine has run on.
type RanSince struct {
	Program string
	Targets []string
}

// Loss implements LossCause.
func (c RanSince) Loss() Loss {
	return lossf(verdict.NewerLoss,
		"%s has run on %s since, and whatever it has acknowledged goes out of service. Those files are kept until cleanup",
		c.Program, prose.List(c.Targets, 7))
}

// NewerSign is what shows, or leaves open, that a target holds data which the result lacks.
type NewerSign int

// The signs. The comments name the fields of NewerData.
const (
	// NotShownPart: nothing ties the target's data to the result.
	NotShownPart NewerSign = iota
	// OtherAuth: the keys are equal, but at Index the users or roles differ from those at ResultIndex.
	OtherAuth
	// HigherRevision: Revision is past ResultRevision.
	HigherRevision
	// SkippedRevision: an earlier restore of the source jumped over Revision.
	SkippedRevision
	// OtherHistory: the two hold different rows at one revision.
	OtherHistory
	// LaterWrites: the log has a write at Index, past ResultIndex.
	LaterWrites
	// BeforeTime: it has writes past ResultRevision that may be from before Time, which is the point that the operator chose.
	BeforeTime
	// InGap: the same of a target that is a source, and yet cannot rebuild the state of that time.
	InGap
)

// NewerData is a restore over a target that holds data that the result lacks.
type NewerData struct {
	Target                   string
	Sign                     NewerSign
	Revision, ResultRevision etcd.Revision
	Index, ResultIndex       etcd.Index
	Time                     time.Time
}

// Loss implements LossCause.
func (c NewerData) Loss() Loss {
	if c.Sign == InGap {
		return lossf(verdict.NewerLoss, "%s %s. No source can rebuild the state of that time; a backup from shortly after it may",
			c.Target, c.holds())
	}
	return lossf(verdict.NewerLoss, "%s %s. To keep that, make it a source: --from %s", c.Target, c.holds(), shell.Quote(c.Target))
}

func (c NewerData) holds() string {
	switch c.Sign {
	case OtherAuth:
		return fmt.Sprintf("has the same keys, but other users or roles, at index %d; the result reaches only %d", c.Index, c.ResultIndex)
	case HigherRevision:
		return fmt.Sprintf("holds revision %d, and the result reaches only %d", c.Revision, c.ResultRevision)
	case SkippedRevision:
		return fmt.Sprintf("holds revision %d, which an earlier restore of the source jumped over", c.Revision)
	case OtherHistory:
		return "holds data from another history"
	case BeforeTime, InGap:
		return fmt.Sprintf("holds writes after revision %d that are not shown to be later than %s, and the result lacks them",
			c.ResultRevision, when.UTC(c.Time))
	case LaterWrites:
		return fmt.Sprintf("has writes up to index %d, and the result reaches only %d", c.Index, c.ResultIndex)
	default:
		return "holds data that cannot be shown to be part of the result"
	}
}
