package session

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// folderReader reads the backups of some folders for package backups, each on its own host.
type folderReader struct {
	ctx     context.Context //nolint:containedctx // it lives for one call
	session *Session
	need    backups.Need
	members []*Site
	folders []*folder
	// sites has one for each entry, by its source.
	sites map[string]*Site
	// downloaded lists the sound objects that are in scratch space, the last one read last.
	downloaded []string
}

func (s *Session) newFolderReader(ctx context.Context, need backups.Need, members []*Site, folders ...*folder) *folderReader {
	r := &folderReader{ctx: ctx, session: s, need: need, members: members, folders: folders, sites: map[string]*Site{}}
	for _, f := range folders {
		for _, e := range f.entries {
			r.sites[e.Source] = f.site(e)
		}
	}
	return r
}

// keptDownloads is how many sound objects stay in scratch space while a choice is made. One that is taken after it has
// been dropped is downloaded again.
const keptDownloads = 4

// Read implements backups.Reader.
func (r *folderReader) Read(e backups.Entry) (*backups.Backup, error) {
	b, err := r.session.readBackup(r.ctx, r.sites[e.Source], e)
	if b == nil || b.Status != backups.Sound {
		r.session.dropObject(e.Source)
	} else if r.downloaded = append(r.downloaded, e.Source); len(r.downloaded) > keptDownloads && r.need.Later != backups.AllLater {
		r.session.dropObject(r.downloaded[len(r.downloaded)-1-keptDownloads])
	}
	return b, err
}

// keep returns the sites of the backups that are taken, and frees the copies of the others.
func (r *folderReader) keep(choice backups.Choice) (sites []*Site) {
	pick := pickOf(r.folders[0].Name, choice)
	for _, b := range choice.Taken {
		site := r.sites[b.Source]
		site.Pick, pick = pick, &facts.Pick{Folder: pick.Folder}
		sites = append(sites, site)
	}
	for _, address := range r.downloaded {
		if !slices.Contains(sites, r.sites[address]) {
			r.session.dropObject(address)
		}
	}
	return sites
}

// Revision implements backups.Reader.
func (r *folderReader) Revision(e backups.Entry) (etcd.Revision, error) {
	if scheme.IsBucket(e.Source) {
		return 0, nil
	}
	site := r.sites[e.Source]
	return revisionOp.Call(r.ctx, site.Host, site.Path)
}

// UID implements backups.Reader.
func (r *folderReader) UID(e backups.Entry) (string, error) {
	if !scheme.IsBucket(e.Source) || e.Size == 0 {
		return "", nil
	}
	head, err := r.session.headObject(r.ctx, e.Source)
	return head.ClusterID, err
}

var revisionOp = remote.Define("revision", func(ctx context.Context, _ *remote.Session, path string) (etcd.Revision, error) {
	if !source.StartsAsStore(path) {
		return 0, nil
	}
	return revisionAt(ctx, path), nil
})

// Joins implements backups.Reader. A conflict within one history is for the command to report.
func (r *folderReader) Joins(b *backups.Backup) (bool, error) {
	own, done := r.session.aside()
	defer done()
	sites, sources := own.examineUsable(r.ctx, append(slices.Clone(r.members), r.sites[b.Source]))
	if !slices.ContainsFunc(sources, func(m *facts.Source) bool { return m.WAL.HasRecords() }) {
		return true, r.ctx.Err()
	}
	result, err := own.Judge(r.ctx, sites, sources)
	if result == nil {
		return true, err
	}
	if c := result.Proof.Conflict; c != nil {
		strange := slices.Contains([]verdict.Dispute{verdict.Misfit, verdict.Strangers, verdict.NoLink, verdict.TwoStores}, c.Dispute)
		return !strange || c.A.Source != b.Source && c.B.Source != b.Source, nil
	}
	v, _ := result.Proof.Verdict(b.Source, source.DBName)
	return v.State != verdict.Foreign || v.Era == verdict.BeforeRestore, nil
}

// aside returns a session for reading sites of this one, whose rows and copies are let go of when it is done.
func (s *Session) aside() (own *Session, done func()) {
	own = Open(s.Options)
	own.ring, _ = s.GivenKeyring() // reading a backup has reported that error
	return own, func() {
		own.CloseSources()
		own.Pool.Close()
	}
}

// examineUsable leaves out the sites that cannot be read or are in use. The command itself reports those.
func (s *Session) examineUsable(ctx context.Context, sites []*Site) (usable []*Site, sources []*facts.Source) {
	for _, site := range sites {
		if m, err := s.Examine(ctx, site, Check{ReadOptions: source.Whole, Verify: VerifyNever}); err == nil && m.Usable() {
			usable, sources = append(usable, site), append(sources, m)
		}
	}
	return usable, sources
}

// Lacks implements backups.Reader.
func (r *folderReader) Lacks(b *backups.Backup) (string, error) {
	own, done := r.session.aside()
	defer done()
	site := r.sites[b.Source]
	m, err := own.Examine(r.ctx, site, Check{ReadOptions: source.ReadOptions{Depth: mvcc.Everything, SkipChecksum: true}, Verify: VerifyNever})
	if err != nil {
		return "", err
	}
	c, err := own.Contents(r.ctx, site, m)
	if err != nil {
		return "", err
	}
	im, err := examination{facts: m, contents: c, pool: own.Pool}.served(r.ctx)
	if err != nil {
		return "", err
	}
	ring, err := own.Keyring(r.ctx, site, m.Node)
	if err != nil {
		return "", err
	}
	return r.need.Lacks(im, ring), nil
}
