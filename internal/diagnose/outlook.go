package diagnose

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store"
)

// Outlook is the one thing that matters most about a source. The verdict is made of these.
type Outlook int

// The outlooks.
const (
	Unread Outlook = iota
	Vacant
	// These are of a source on which etcd or kine runs. Running is one that was not asked, or could not be.
	Running
	Serving
	ServingBadly
	ServingUnderAlarm
	NoQuorum
	NotServing

	JobUnfinished
	// DiskFailing and DiskStopsIt both have unreadable sectors. The second is a data dir on which etcd will not start.
	DiskFailing
	DiskStopsIt
	// ServerFilesDiffer means that k3s or rke2 rejects the store, though the store itself may be sound.
	ServerFilesDiffer
	MigrationUnfinished
	StartedEmpty
	BeforeRestore
	Disputed
	Salvage
	LooseFiles
	// LogUnexplained means that the files would let the server start, and its log says otherwise.
	LogUnexplained
	// HeldBack means that the files would let the server start, and a cause outside them will not.
	HeldBack

	// These are of a backup or of kine's database.

	LacksRows
	Damaged
	NeedsAttention
	Sound

	// These are of a data dir.

	WillNotStart
	ShutOut
	Stalls
	RefusesWrites
	StartsWithBadData
	// StartsWithDoubt has a row that only looks rotten.
	StartsWithDoubt
	StartsWithWarning
	// Stopped is sound, and is down although it should be up.
	Stopped
	StartsSound
)

// IsSound reports whether there is nothing to say against the source.
func (o Outlook) IsSound() bool { return o == Sound || o == StartsSound || o == Serving }

// starts reports whether the outlook's words promise a start.
func (o Outlook) starts() bool {
	return slices.Contains([]Outlook{
		NeedsAttention, Sound, Stalls, RefusesWrites, StartsWithBadData, StartsWithDoubt, StartsWithWarning, StartsSound,
	}, o)
}

// holdsBack reports whether the finding is of a cause outside the data that keeps the server from starting.
func (f Finding) holdsBack() bool {
	_, outside := f.Need.(advice.Prerequisite)
	return outside && f.Severity == Error
}

// HeldBack reports whether a cause outside the data must be mended before this source's server starts. The findings are
// those on all the sources.
func (c *Case) HeldBack(findings []Finding) bool {
	return c.Holder == nil && slices.Contains(runnableKinds, c.Kind) &&
		slices.ContainsFunc(findings, func(f Finding) bool { return f.Source == c.Name && f.holdsBack() })
}

// findingsOn are the findings on one source.
type findingsOn []Finding

// has reports whether there is a finding of this severity, with one of the IDs if any are given.
func (found findingsOn) has(severity Severity, ids ...string) bool {
	return slices.ContainsFunc(found, func(f Finding) bool {
		return f.Severity == severity && (len(ids) == 0 || slices.Contains(ids, f.ID))
	})
}

func (found findingsOn) hasErrorBesides(id string) bool {
	return slices.ContainsFunc(found, func(f Finding) bool { return f.Severity == Error && f.ID != id })
}

// outlooks holds what differs between the kinds of store.
var outlooks = map[store.Kind]func(*Case, findingsOn) Outlook{store.Etcd: etcdOutlook, store.Kine: kineOutlook}

// Outlook sums up the source, given the findings on all the sources. The first case that fits decides.
func (c *Case) Outlook(findings []Finding) Outlook {
	found := findingsOn(slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return f.Source != c.Name }))
	switch {
	case found.has(Error, "unfinished-job"):
		return JobUnfinished
	case c.Unread != nil && c.Unread.Vacant && c.isPlace():
		return Vacant
	case c.Unread != nil:
		return Unread
	case c.Holder != nil:
		return runningOutlook(c, found)
	case found.has(Error, diskUnreadable) && c.Kind == source.DataDir && !c.Boot.Starts():
		return DiskStopsIt
	case found.has(Error, diskUnreadable):
		return DiskFailing
	case c.Kind != source.Backup && found.has(Error, "k3s-token", "k3s-files-newer", "peer-url-changed"):
		return ServerFilesDiffer
	case found.has(Error, "kine-migration"):
		return MigrationUnfinished
	}
	outlook := outlooks[c.Store()](c, slices.DeleteFunc(found, Finding.holdsBack))
	if outlook.starts() && c.HeldBack(findings) {
		return HeldBack
	}
	if (outlook.IsSound() || outlook == StartsWithWarning || outlook == Stopped) && slices.Contains(runnableKinds, c.Kind) && c.logUnexplained(findings) {
		return LogUnexplained
	}
	return outlook
}

func runningOutlook(c *Case, found findingsOn) Outlook {
	switch {
	case found.has(Error, "quorum-lost"):
		return NoQuorum
	case c.Live.Stuck():
		return NotServing
	case !c.Live.Serves():
		return Running
	case found.has(Error, "member-divergence", "other-history", "cluster-id-mismatch", "member-removed", "db-ahead-of-log"):
		return ServingBadly
	case len(c.alarms()) > 0:
		return ServingUnderAlarm
	}
	return Serving
}

func etcdOutlook(c *Case, found findingsOn) Outlook {
	dataDir := c.Kind == source.DataDir
	switch {
	case c.era() == verdict.StartedEmpty:
		return StartedEmpty
	case dataDir && c.era() == verdict.BeforeRestore:
		return BeforeRestore
	case dataDir && !c.Boot.Starts():
		return WillNotStart
	case c.inDispute():
		return Disputed
	case !dataDir && c.Carved:
		return Salvage
	case c.Kind == source.Loose:
		return LooseFiles
	case !dataDir && found.has(Error):
		return Damaged
	case !dataDir:
		return Sound
	case found.has(Error, "member-removed", "cluster-id-mismatch", "lost-log-rejoin", "other-history") || c.shutOutByLog():
		return ShutOut
	case c.Boot.Stalls || found.has(Error, "quorum-lost"):
		return Stalls
	case etcd.HasAlarm(c.Alarms, etcd.NoSpace) || etcd.HasAlarm(c.Alarms, etcd.Corrupt):
		return RefusesWrites
	case found.has(Error, "mvcc-invalid") && c.Verdict().Grounds == verdict.ByLikeness && !found.hasErrorBesides("mvcc-invalid"):
		return StartsWithDoubt
	case found.has(Error):
		return StartsWithBadData
	case found.has(Warning, "member-stopped"):
		return Stopped
	case found.has(Warning):
		return StartsWithWarning
	}
	return StartsSound
}
