package measure

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// openStretch is the part of a run of the log in which neither an alarm nor a change to auth can have refused a write.
// It is worked out from a db that stands at the end of the run.
type openStretch struct {
	run etcd.Span
	// authFrom is the last change to auth that matters: from there on, auth is as in the db.
	authFrom     etcd.Index
	authRevision uint64 // 0 when auth is off
	// No alarm is up before the first one is raised, nor after the last is cleared.
	alarmsRaised, alarmsCleared etcd.Index
}

func (x *writeIndex) openStretch(im *mvcc.Image, run etcd.Span) openStretch {
	o := openStretch{run: run, authFrom: run.First - 1}
	if im.AuthEnabled() {
		o.authRevision = im.AuthRevision()
	}
	first := true
	for _, ev := range x.events {
		switch {
		case ev.index < run.First || ev.index > run.Last:
		case ev.op == wal.OpAuth && (ev.on || im.AuthEnabled()):
			o.authFrom = ev.index
		case ev.op == wal.OpAlarm:
			if first && ev.on {
				o.alarmsRaised = ev.index
			}
			first, o.alarmsCleared = false, ev.index
		}
	}
	if len(im.Alarms()) > 0 {
		o.alarmsCleared = maxIndex
	}
	return o
}

// holds reports whether an entry is in the stretch.
func (o openStretch) holds(index etcd.Index) bool {
	return index > o.authFrom && index <= o.run.Last && (index < o.alarmsRaised || index > o.alarmsCleared)
}

// admits reports whether nothing but its compare can have stopped a write.
func (o openStretch) admits(w *write) bool { return !w.refusable && o.permits(w) }

// permits reports whether neither an alarm nor auth can have refused a write.
func (o openStretch) permits(w *write) bool {
	return o.holds(w.index) && uint64(w.authRevision) >= o.authRevision
}

// certain reports whether a write was carried out, whatever the keys were.
func (o openStretch) certain(w *write) bool { return !w.compared && o.admits(w) }
