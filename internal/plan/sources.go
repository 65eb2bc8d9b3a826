package plan

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Taken is a backup that was taken from a folder.
type Taken struct {
	Source string `json:"source"`
	Folder string `json:"folder"`
	// PassedOver has the newer ones that cannot be used, the newest first.
	PassedOver []facts.Unsound `json:"passed_over"`
}

// TakenOf lists the sources that were taken from folders.
func TakenOf(sources []*facts.Source) (taken []Taken) {
	for _, m := range sources {
		if m.Pick != nil {
			taken = append(taken, Taken{m.Name, m.Pick.Folder, append([]facts.Unsound{}, m.Pick.Unsound...)})
		}
	}
	return taken
}

// CopyLosses is what using damaged copies loses. A backup costs nothing if the result is built on other sources, and
// reaches as far. restsOn names those that it is built on, and reach is its last entry.
func CopyLosses(sources []*facts.Source, restsOn []string, reach etcd.Index) (losses []LossCause) {
	for _, m := range sources {
		unused := m.Kind == source.Backup && !slices.Contains(restsOn, m.Name)
		spare := unused && m.DB.IndexKnown() && m.DB.Index <= reach
		if damage := m.CopyDamage(); damage != "" && !spare {
			losses = append(losses, DamagedCopy{Source: m.Name, Damage: damage})
		}
	}
	return losses
}

// SupplantedLosses is what a result may lack if it is made of members that have taken the place of a rescue.
func SupplantedLosses(sources []*facts.Source) (losses []LossCause) {
	for _, m := range sources {
		if m.Supplanted() != nil {
			losses = append(losses, SupplantedRescue{m.Name})
		}
	}
	return losses
}

// RefuseLateBackup turns away a backup that is older than a salvage whose result is also given, while that can still be
// undone. The backup would pass for an earlier state of the result, and the keys that only it holds for deleted.
func RefuseLateBackup(sources []*facts.Source) error {
	for _, member := range sources {
		job := member.LastJob()
		if !job.SalvagedAlone || !member.StoreSound() {
			continue
		}
		for _, backup := range sources {
			if backup.Kind == source.Backup && backup.TopRevision() < job.Revision {
				return errs.Refusef(errs.SourcesConflict, "%s may hold keys that an earlier %s of %s could not recover, and cannot "+
					"add them to its result", backup.Name, job.Command, member.Name).
					Because("Put the original files back, and run this again. Or leave the backup out, to keep the member as it is.",
						"Nothing was changed.").Try(shell.Rescue("undo").With(job.Places...))
			}
		}
	}
	return nil
}

// IsBareDB reports whether a source is a copy of a db, and not a snapshot that etcd saved with its checksum.
func IsBareDB(m *facts.Source) bool {
	return m.Kind == source.Backup && m.DB.Checksum == source.NoChecksum
}

// AlarmUnexplained reports whether a result is under a CORRUPT alarm that nothing accounts for. The alarm says that
// some member was wrong, so a result may be used only if the checks have found that member, have cleared them all, or
// have been overruled by --trust.
func AlarmUnexplained(proof *recovery.Proof, trusted bool) bool {
	if !etcd.HasAlarm(proof.Alarms, etcd.Corrupt) || trusted {
		return false
	}
	agreeing := map[string]bool{}
	for _, v := range proof.Verdicts {
		culprit := v.State.Wrong() && len(proof.Losses) == 0
		provenWhole := v.State == verdict.Verified && v.CheckedFrom == 1
		if culprit || provenWhole {
			return false
		}
		if v.State.Agrees() {
			agreeing[v.Source] = true
		}
	}
	members := len(proof.Members.Members)
	return members <= 1 || len(agreeing) < members
}

// RefuseAlarm is the error for a result whose alarm is unexplained.
func RefuseAlarm() error {
	return errs.Refusef(errs.ClusterAlarm, "the CORRUPT alarm is raised, and these sources do not show which member was wrong").
		Because("Add the other members' data dirs, or name the source to believe with --trust SOURCE.", "Nothing was changed.")
}
