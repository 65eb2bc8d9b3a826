package collect

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// maxWALLines keeps the outline of one WAL to a few megabytes, compressed.
const maxWALLines = 1_000_000

// outline is what a source's host adds to its Facts.
type outline struct {
	bundle.Outline
	// Dir is the data dir's absolute path.
	Dir string
	WAL bundle.Entries
	// Skipped counts the entries that WAL lacks.
	Skipped int
	Log     bundle.Log
	// Published is the members as the WAL has them. CustomTypes is the custom resources that the store defines.
	Published   []etcd.Member
	CustomTypes []string
	Keys        []string
}

type outlineRequest struct {
	Where    session.Location
	WALLines int
	// LogOf is the node whose log to look for, or nil.
	LogOf    *distro.Node
	KeyNames bool
}

var outlineOp = remote.Define("outline", func(ctx context.Context, _ *remote.Session, r outlineRequest) (outline, error) {
	s, _, err := r.Where.Open(ctx)
	if err != nil {
		return outline{}, err
	}
	defer s.Close()
	pool := mvcc.NewPool(r.Where.Scratch)
	defer pool.Close()
	contents, err := s.Read(ctx, pool, source.ReadOptions{Depth: mvcc.Everything, SkipChecksum: true})
	if err != nil {
		return outline{}, err
	}
	return r.outline(ctx, contents)
})

func (c *Collection) outline(ctx context.Context, s *session.Session, opts Options) error {
	c.outlines = make([]outline, len(c.Sites))
	for i, site := range c.Sites {
		m := c.Survey.Members[i]
		r := outlineRequest{Where: site.Location, WALLines: min(maxWALLines, bundle.MaxWALLines/len(c.Sites)), KeyNames: opts.KeyNames}
		if len(opts.Logs) == 0 {
			r.LogOf = m.Node
		}
		var contents *source.Contents
		var err error
		if site.Host.IsRemote() {
			c.outlines[i], err = outlineOp.Call(ctx, site.Host, r)
		} else if contents, err = s.Contents(ctx, site, m); err == nil { // it has been read already
			c.outlines[i], err = r.outline(ctx, contents)
		}
		if site.Pod != nil && r.LogOf != nil {
			c.outlines[i].Log = podLog(ctx, site)
		}
		if err != nil {
			c.failures = append(c.failures, failure{site.Name, "could not be outlined", err})
		}
	}
	return ctx.Err()
}

func (r outlineRequest) outline(ctx context.Context, c *source.Contents) (o outline, err error) {
	o.Dir = remote.Absolute(c.Dir)
	if o.Dir != "" {
		o.Filesystem = filesystemAt(o.Dir)
	}
	if r.LogOf != nil {
		o.Log = findLog(ctx, r.LogOf, cmp.Or(r.Where.Root, os.Getenv(distro.RootVariable)))
	}
	seen := map[string]bool{}
	note := func(key []byte) {
		if !r.KeyNames && !kube.IsKey(key) || seen[string(key)] {
			return
		}
		if p, _ := kube.ParseKey(string(key)); p.IsDefinition() {
			seen[string(key)], o.CustomTypes = true, append(o.CustomTypes, p.Name)
		}
		if r.KeyNames {
			seen[string(key)], o.Keys = true, append(o.Keys, string(key))
		}
	}
	if c.DB != nil {
		for _, rows := range [][]mvcc.Row{c.DB.Rows, c.DB.Suspect} {
			for _, row := range rows {
				note(c.DB.Pool.Key(row.Key))
			}
		}
		if c.DB.Whole() && c.Store().HasRaft() {
			o.Ranges = ranges(c.DB.Image)
		}
	}
	if c.Log == nil {
		return o, nil
	}
	o.Skipped = max(0, len(c.Log.Entries)-r.WALLines)
	o.WAL = bundle.OutlineOf(c.Log.Entries[o.Skipped:])
	reader := c.Log.Reader()
	for _, e := range c.Log.Entries {
		inDB := c.DB != nil && c.DB.Whole() && e.Index <= c.DB.Index()
		writes := e.Op.Writes() && (r.KeyNames || !inDB)
		if !writes && e.Op != wal.OpConfChange && e.Op != wal.OpMemberAttributes {
			continue
		}
		payload, err := reader.Payload(e)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return o, err
		}
		switch e.Op {
		case wal.OpConfChange:
			o.Published = append(o.Published, wal.DecodeConfChange(e.Index, payload).Member)
		case wal.OpMemberAttributes:
			published, _ := wal.DecodeAttributes(payload) // what does not decode vouches for nothing
			o.Published = append(o.Published, published)
		default:
			for _, w := range wal.DecodeRequest(payload).Writes {
				note(w.Key)
			}
		}
	}
	return o, nil
}

// ranges hashes the last revisions one by one, and earlier ones in ever wider ranges. Ranges start at multiples of
// their width, so that members at different revisions share most of them. Compacted history differs by right.
func ranges(im *mvcc.Image) (out []bundle.Range) {
	const perWidth, widening = 128, 16
	last, compacted := im.Revision(), im.Compacted()
	for width := etcd.Revision(1); width <= last-compacted && width < 1<<40; width *= widening {
		end := (last + 1) / width * width
		for first := max(end-perWidth*width, (compacted/width+1)*width); first < end; first += width {
			span := bundle.Range{First: first, Last: first + width - 1}
			for _, row := range mvcc.Through(im.Rows[mvcc.Search(im.Rows, mvcc.RevKey{Main: first}):], span.Last) {
				row.Tombstone = false // a deletion counts too
				span.Hash += row.Digest()
			}
			out = append(out, span)
		}
	}
	return out
}

// filesystemAt finds the mount that holds a folder. It returns nil where there is no /proc.
func filesystemAt(dir string) (found *bundle.Filesystem) {
	mounts, _ := os.ReadFile("/proc/self/mounts")
	dir, _ = filepath.EvalSymlinks(dir) // it has just been read
	longest := 0
	for line := range strings.Lines(string(mounts)) {
		fields := strings.Fields(line) // device, folder, type, options
		if len(fields) < 4 {
			continue
		}
		at := strings.ReplaceAll(fields[1], `\040`, " ")
		if len(at) >= longest && strings.HasPrefix(dir+"/", strings.TrimSuffix(at, "/")+"/") {
			found, longest = &bundle.Filesystem{Type: fields[2], ReadOnly: slices.Contains(strings.Split(fields[3], ","), "ro")}, len(at)
		}
	}
	return found
}
