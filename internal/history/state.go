package history

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Point is the last revision, index or time that a State holds. At most one is set, and with none it is the end of the sources.
type Point struct {
	Revision etcd.Revision
	Index    etcd.Index
	Time     time.Time
}

// StateOptions says which state to read.
type StateOptions struct {
	Options
	At Point
	// SkipHashCheck takes a damaged backup, with a warning.
	SkipHashCheck bool
}

// State is what some sources of one cluster would serve at one point. It is valid until its session is closed.
type State struct {
	Image *mvcc.Image
	// Ring is nil if no keys were given or discovered.
	Ring *kube.Keyring
	// AtTime is set if the state was chosen by time.
	AtTime *clock.Point
	// Warnings says why the state may be wrong or incomplete, and Notes what else there is to know.
	Warnings, Notes []string

	files *files
	asked StateOptions
}

// ReadState rebuilds one state. With no names, it reads this node's etcd.
func ReadState(ctx context.Context, s *session.Session, names []string, opts StateOptions) (*State, error) {
	need := backups.Need{At: backups.Point(opts.At), AllowBare: true}
	if opts.At == (Point{}) {
		need.Lacks = opts.Lacks
	}
	f, err := openFiles(ctx, s, names, opts.Options, need)
	if err != nil {
		return nil, err
	}
	state := &State{Ring: f.ring, files: f, asked: opts}
	if err := state.checkSources(); err != nil {
		return nil, err
	}
	at := verdict.Point{Revision: opts.At.Revision, Index: opts.At.Index}
	if !opts.At.Time.IsZero() {
		point, err := s.PointAt(ctx, f.sites, f.members, f.trust, opts.At.Time)
		if err != nil {
			return nil, err
		}
		state.AtTime, at.Revision = &point, point.Revision
	}
	result, err := recovery.Run(ctx, s.Pool, f.contents, recovery.Options{Deep: true, Trust: f.trust, At: at, Ring: f.ring})
	if err != nil {
		return nil, err
	}
	if err := result.Refusal(); err != nil {
		return nil, err
	}
	state.Image = result.Image
	if k := result.Kine; k != nil && len(f.contents) == 1 && at == (verdict.Point{}) {
		state.Image = k.Table.ForEtcd(k.Table.Top()) // as it is, and not as a repair would leave it
	}
	for _, loss := range result.Proof.Losses {
		state.Warnings = append(state.Warnings, fmt.Sprintf("What was read from %s may be incomplete: %s.", result.Proof.Best, loss))
	}
	return state, nil
}

func (s *State) checkSources() error {
	for _, m := range s.files.members {
		switch why := m.CopyDamage(); {
		case why != "" && !s.asked.SkipHashCheck:
			return errs.Refusef(errs.DamagedSource, "%s is damaged: %s", m.Name, why).
				Because("Use another backup. If it is the only copy, --skip-hash-check takes what it still holds.")
		case why != "":
			s.Warnings = append(s.Warnings, m.Name+" is damaged: "+why+". Any key from it may be wrong or missing.")
		case plan.IsBareDB(m) && len(s.files.members) == 1:
			s.Notes = append(s.Notes, m.Name+" is a bare db. It has no checksum, and lacks any writes that were only in its member's WAL.")
		}
	}
	return nil
}

// Sources names the sources.
func (s *State) Sources() []string { return s.files.Sources() }

// Command is a command line of this tool that reads a state of the same sources: that at a revision, or for 0 the last.
func (s *State) Command(name string, rev etcd.Revision, args ...string) shell.Command {
	c := s.files.Command(name, args...)
	if rev != 0 {
		c = c.With("--at-revision", fmt.Sprint(rev))
	}
	if s.asked.SkipHashCheck {
		c = c.With("--skip-hash-check")
	}
	return c
}

// Pin is the revision that a later command needs in order to read this state again, or 0 if it needs none.
func (s *State) Pin() etcd.Revision {
	pin := s.asked.At != Point{}
	for _, m := range s.files.members {
		pin = pin || m.Holder != nil || m.Pick != nil
	}
	if !pin {
		return 0
	}
	return s.Image.Revision()
}

// Past builds the whole timeline of the sources, which may go on beyond the state.
func (s *State) Past(ctx context.Context) (*Timeline, error) { return s.files.timeline(ctx) }

// Present is the timeline that has the state's live keys, and no past.
func (s *State) Present() *Timeline {
	t := Of(s.Image.Live(s.Image.Revision()), s.Image, s.Ring)
	t.origin = s.files.origin
	return t
}

// Of makes a timeline of some of an image's rows. It knows no sources, so it can write no command.
func Of(rows []mvcc.Row, im *mvcc.Image, ring *kube.Keyring) *Timeline {
	b := newBuilder(im.Pool, ring, &wal.Log{})
	b.final, b.byRows = im, b.byEtcdRows
	b.takeRows(rows, nil, true)
	return b.Timeline
}

// OnlyBackups reports whether every source is a backup, so that none shows what has happened since.
func (o origin) OnlyBackups() bool {
	for _, m := range o.members {
		if m.Kind != source.Backup {
			return false
		}
	}
	return true
}

// AnyKey is the test that every key passes.
func AnyKey(string) bool { return true }

// Definitions reads the CustomResourceDefinitions that are live at the end, as far as they can be read.
func (t *Timeline) Definitions() (all []kube.Definition) {
	for _, key := range t.Keys(func(key string) bool { p, _ := kube.ParseKey(key); return p.IsDefinition() }) {
		if o := t.Object(t.Live(key)); o != nil {
			if d, err := o.Definition(); err == nil {
				all = append(all, d)
			}
		}
	}
	return all
}
