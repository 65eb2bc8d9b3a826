// Package show answers the commands that show one source: inspect, get, hashkv and snapshot status. Each runs on the
// source's own host and streams its output back, so memory does not grow with what is shown.
package show

import (
	"context"
	"io"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/store"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

// Kind names a view.
type Kind string

// The views.
const (
	Overview Kind = "overview"
	WAL      Kind = "wal"
	Snaps    Kind = "snap"
	DB       Kind = "db"
	Keys     Kind = "keys"
	Space    Kind = "space"
	Get      Kind = "get"
	HashKV   Kind = "hashkv"
	Status   Kind = "status"
)

// view shows one Kind.
type view func(*viewer, context.Context) error

// views serve etcd, and any other kind of store that has no view of its own.
var views = map[Kind]view{
	Overview: (*viewer).overview, WAL: (*viewer).wal, Snaps: (*viewer).snaps, DB: (*viewer).db, Keys: (*viewer).keys,
	Space: (*viewer).space, Get: (*viewer).get, HashKV: (*viewer).hashKV, Status: (*viewer).status,
}

// stores holds all that differs between the kinds of store.
var stores = map[store.Kind]struct {
	// own replaces some of the usual views.
	own map[Kind]view
	// state reads what the store's server would serve.
	state func(*viewer, context.Context) (*mvcc.Image, error)
}{
	store.Etcd: {state: (*viewer).etcdState},
	store.Kine: {own: kineViews, state: (*viewer).kineState},
}

// Request says what to show. Each view reads the fields that apply to it.
type Request struct {
	Kind Kind
	// Format is "text" or "json". The two views that stand in for etcdutl also take its "table" and "fields".
	Format string
	Match  mvcc.Match
	// Revision is the one to read at, or 0 for the last.
	Revision etcd.Revision
	// AtTime takes the place of Revision, unless it is zero.
	AtTime time.Time
	// Replay first applies what the WAL holds beyond the db.
	Replay  bool
	Indices etcd.Span
	Ops     []string
	Limit   int
	Depth   int
	// Raw writes values as they are stored, and nothing else.
	Raw bool
	// Secrets prints the data of Kubernetes Secrets.
	Secrets bool

	Where session.Location
	Ring  *kube.Keyring
}

// viewer is one request on the source's host.
type viewer struct {
	Request
	out    io.Writer
	page   *ui.Page
	pool   *mvcc.Pool
	source *source.Source
	search distro.Search
	// bundled takes the place of source for a member of a bundle.
	bundled *bundle.Member
	notes   []string
}

var showOp = remote.Define("show", func(ctx context.Context, s *remote.Session, r Request) (notes []string, err error) {
	v := &viewer{Request: r, out: s.Out, page: ui.NewPage(s.Out), pool: mvcc.NewPool(r.Where.Scratch)}
	defer v.pool.Close()
	if v.source, v.search, err = r.Where.Open(ctx); err != nil {
		return nil, err
	}
	defer v.source.Close()
	if holder := v.source.Holder(); holder != nil {
		v.notes = append(v.notes, "The member is running ("+holder.String()+"), so its files may change as they are read.")
	}
	if err := v.show(ctx, v.source.Store(), views); err != nil {
		return nil, err
	}
	if lost := v.source.Unreadable(); lost != nil {
		v.notes = append(v.notes, "Warning: the disk is failing, and cannot read "+prose.List(v.source.DescribeUnreadable(lost), 3)+".")
	}
	return v.notes, v.page.Flush()
})

// show runs the view that was asked for, in the form that suits the kind of store.
func (v *viewer) show(ctx context.Context, kind store.Kind, usual map[Kind]view) error {
	if own := stores[kind].own[v.Kind]; own != nil {
		return own(v, ctx)
	}
	return usual[v.Kind](v, ctx)
}

// Show writes a view of a source to w.
func Show(ctx context.Context, opts session.Options, name string, r Request, w io.Writer) error {
	s := session.Open(opts)
	defer s.Close()
	ring, err := s.GivenKeyring()
	if err != nil {
		return err
	}
	if name, err = s.One(ctx, name); err != nil {
		return err
	}
	sites, err := s.Locate(ctx, name)
	if err != nil {
		return err
	}
	if sites[0].IsBundle {
		return showBundle(ctx, sites[0], r, w)
	}
	need := backups.Need{At: backups.Point{Revision: r.Revision, Time: r.AtTime}, Later: backups.OrNext, AllowBare: true}
	if sites, err = s.TakeBackups(ctx, sites, need); err != nil {
		return err
	}
	r.Where, r.Ring = sites[0].Location, ring
	notes, err := showOp.Stream(ctx, sites[0].Host, r, nil, w)
	for _, note := range notes {
		progress.Note(ctx, note)
	}
	return err
}

// header starts every document.
type header struct {
	SchemaVersion int    `json:"schema_version"`
	Source        string `json:"source"`
}

func (v *viewer) header() header {
	if v.bundled != nil {
		return header{jsonout.SchemaVersion, v.bundled.Facts.Name}
	}
	return header{jsonout.SchemaVersion, v.source.Name}
}

func (v *viewer) json() bool { return v.Format == "json" }

// soundDB reads the db alone, and fails if an answer from it would be wrong.
func (v *viewer) soundDB(ctx context.Context, checksum bool) (*source.DBFile, error) {
	c, err := v.source.Read(ctx, v.pool, source.ReadOptions{Depth: mvcc.Everything, DBOnly: true, SkipChecksum: !checksum})
	if err != nil {
		return nil, err
	}
	diagnose := shell.Rescue("diagnose", v.source.Name)
	switch db := c.DB; {
	case db == nil:
		return nil, errs.New("%s has no db", v.source.Name).Try(diagnose)
	case db.Checksum == source.BadChecksum:
		return nil, errs.New("the checksum of %s does not match: it has changed since it was saved", v.source.Name).Try(diagnose)
	case !db.Whole() || v.source.Cut != "":
		return nil, errs.New("the db of %s is damaged, so any answer from it would be wrong", v.source.Name).Try(diagnose)
	}
	return c.DB, nil
}

const badChecksum = "Warning: the backup's checksum does not match, so some value in it is wrong."

// etcdState is what etcd would serve: the db, with the rest of the log applied if Replay is set.
func (v *viewer) etcdState(ctx context.Context) (*mvcc.Image, error) {
	if !v.Replay {
		db, err := v.soundDB(ctx, false)
		if err != nil {
			return nil, err
		}
		return db.Image, nil
	}
	c, err := v.source.Read(ctx, v.pool, source.Whole)
	if err != nil {
		return nil, err
	}
	damaged := c.DB == nil || !c.DB.Whole()
	result, err := recovery.Run(ctx, v.pool, []*source.Contents{c}, recovery.Options{Deep: damaged})
	if err != nil {
		return nil, err
	}
	if result.Image == nil {
		return nil, errs.New("%s", result.Proof.Conflict).Try(shell.Rescue("diagnose", v.source.Name))
	}
	if damaged {
		v.notes = append(v.notes, "The db is missing or damaged, so this was rebuilt from "+result.Proof.Base.String()+" and the log.")
	} else if c.DB.Checksum == source.BadChecksum {
		v.notes = append(v.notes, badChecksum)
	}
	for _, loss := range result.Proof.Losses {
		if v.Kind == HashKV && loss.Kind() != verdict.TailLoss {
			return nil, errs.New("the state of %s cannot be rebuilt exactly, so its hash would be wrong: %s", v.source.Name, loss).
				Try(shell.Rescue("diagnose", v.source.Name))
		}
		v.notes = append(v.notes, "Warning: "+loss.String()+".")
	}
	return result.Image, nil
}
