package apply

import (
	"cmp"
	"path"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/format/bitnamifile"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Room is the disk space that a job takes, besides what its steps have told each target.
type Room struct {
	// DB is the size of the new db, or 0 if that is not known yet. Each target then needs what its present member takes.
	DB int64
	// KeepIn is the folder that the originals are moved to, if any.
	KeepIn      string
	Scratch     scratch.Dir
	ScratchNeed int64
}

func (r Room) dataNeed(t *Target) int64 { return cmp.Or(r.DB, t.State.Size) + t.dataNeed }

// disk tells filesystems apart, since several folders of a job may share one.
type disk struct {
	machine string
	device  uint64
}

// Check adds the targets to a plan, and blocks it on any that cannot be written or lack room.
func (ts Targets) Check(p *plan.Plan, room Room) {
	scratchSpace, _ := scratch.SpaceAt(room.Scratch.Path()) // a folder that cannot be measured fails when it is used
	needs := ts.needs(room)
	needs[disk{Machine(), scratchSpace.Device}] += room.ScratchNeed

	reported := map[disk]bool{}
	requireRoom := func(machine string, space scratch.Space, folder string, use plan.DiskUse) {
		if d := (disk{machine, space.Device}); space.Total > 0 && needs[d] > space.Free && !reported[d] {
			reported[d] = true
			p.Obstacles = append(p.Obstacles, plan.NoRoom{Folder: folder, Use: use, Space: space, Need: needs[d]})
		}
	}
	for _, t := range ts {
		st := t.State
		if st.Unwritable != "" {
			p.Obstacles = append(p.Obstacles, plan.Unwritable{Target: t.Name, Why: st.Unwritable})
		}
		if st.Unreadable && room.KeepIn != "" {
			p.Notef("the original of %s stays on its disk, since no copy of it is whole. %s gets all of it that can be read", t.Name, room.KeepIn)
		}
		t.checkRancher(p, room, needs[disk{st.Machine, st.Disk.Device}])
		requireRoom(st.Machine, st.Disk, t.Name, plan.ForStaging)
		requireRoom(st.Machine, st.WALDisk, st.WALDir, plan.ForStaging)
		requireRoom(st.Machine, st.KeepDisk, room.KeepIn, plan.ForOriginals)
		p.Places = append(p.Places, plan.Place{
			Place: t.Name, MemberID: t.Member, Needed: room.dataNeed(t) + t.walNeed, Free: st.Disk.Free, Kept: t.keptIn(room.KeepIn),
		})
	}
	ts.checkCustody(p, room.KeepIn)
	requireRoom(Machine(), scratchSpace, room.Scratch.Path(), plan.ForScratch)
}

func (ts Targets) needs(room Room) map[disk]int64 {
	needs := map[disk]int64{}
	for _, t := range ts {
		st := t.State
		needs[disk{st.Machine, st.Disk.Device}] += room.dataNeed(t)
		needs[disk{st.Machine, st.WALDisk.Device}] += t.walNeed
		if room.KeepIn != "" {
			needs[disk{st.Machine, st.KeepDisk.Device}] += st.Size
		}
		if room.KeepIn != "" && !st.Unreadable { // the original leaves before the new member is written
			needs[disk{st.Machine, st.Disk.Device}] -= st.Size
		}
	}
	return needs
}

// keptIn is where the target's original will be, spelt as the operator spelt the target if that is its real path.
func (t *Target) keptIn(keepIn string) string {
	switch {
	case !t.State.HasMember:
		return ""
	case keepIn != "" && !t.State.Unreadable:
		return keepIn
	}
	layout := t.State.Target
	if remote.Absolute(t.Name) == layout.Dir {
		layout.Dir = path.Clean(t.Name)
	} else if onVolume := bitnamifile.DataDir(t.Name); remote.Absolute(onVolume) == layout.Dir {
		layout.Dir = onVolume
	}
	return layout.JobsFolder()
}
