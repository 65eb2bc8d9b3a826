package bundle

import (
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// check holds Facts from a file to what the readers guarantee of their own, and the rules rely on.
func check(m *facts.Source) error {
	switch {
	case !m.Kind.Known():
		return fmt.Errorf("this release knows no source of the kind %.40q", m.Kind)
	case m.Kind == source.Backup && m.DB == nil:
		return errors.New("a backup has no db")
	case (m.Kind == source.Kine) != (m.Kine != nil), m.Kine != nil && isPartial(m.Kine):
		return errors.New("the facts of kine's database are not all there")
	case m.Kubernetes != nil && (noneListed(m.Kubernetes.BadOwners) || noneListed(m.Kubernetes.Undecodable)):
		return errors.New("faulty objects are counted, and none is listed")
	case m.WAL == nil:
		return nil
	case len(m.WAL.Segments) == 0:
		return errors.New("its WAL has no segment")
	}
	if slices.ContainsFunc(m.WAL.Damage, func(d wal.Damage) bool {
		inASegment := d.Segment >= 0 && d.Segment < len(m.WAL.Segments)
		amongRecords := d.Before.SnapshotRecords >= 0 && d.Before.SnapshotRecords <= len(m.WAL.SnapshotRecords)
		seededByNone := d.Kind == wal.BadSeed && d.Segment == 0
		return !inASegment || !amongRecords || seededByNone
	}) {
		return errors.New("its WAL has damage in a place that is not there")
	}
	return nil
}

func isPartial(k *facts.Kine) bool { return k.Keys == nil || k.Owners > 0 && len(k.Orphans) == 0 }

func noneListed(f kube.BadObjects) bool { return f.Count != 0 && len(f.Some) == 0 }

// checkVerdicts holds that each db that was judged is there.
func (b *Bundle) checkVerdicts() error {
	for _, m := range b.Members {
		for _, p := range []*recovery.Proof{m.Facts.Proof, b.Joint.Proof, {Verdicts: b.Joint.Levelled}} {
			if p == nil || m.Facts.DB != nil || m.Facts.Kine != nil {
				continue
			}
			if _, judged := p.Verdict(m.Facts.Name, source.DBName); judged {
				return fmt.Errorf("it has a verdict on the db of %.80q, and no such db", m.Facts.Name)
			}
		}
	}
	return nil
}

// Guard runs code that judges Facts from bundles. Should they contradict themselves in a way that check lets through,
// the operator gets an error and not a crash.
func Guard(name string, judge func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = damaged(name, fmt.Errorf("its facts contradict each other (%v)", r))
		}
	}()
	return judge()
}
