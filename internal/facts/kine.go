package facts

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Kine is kine's database.
type Kine struct {
	kine.Facts
	// Keys is known only when every row was read.
	Keys *Keys `json:"keys,omitempty"`
	// Orphans holds a dependant of each of the first few Owners that have neither a row nor a tombstone.
	Orphans []kube.Orphan `json:"orphans,omitempty"`
	Owners  int           `json:"missing_owners,omitempty"`
}

const keptOrphans = 10

func ofKine(t *kine.Table, depth mvcc.Depth) *Kine {
	k := &Kine{Facts: t.Facts}
	if depth == mvcc.Everything {
		k.Keys = KeysOf(t.Image)
	}
	return k
}

func (m *Source) auditKine(ctx context.Context, t *kine.Table, ring *kube.Keyring) (err error) {
	var orphans []kube.Orphan
	m.Kubernetes, orphans, err = kine.Orphans(ctx, t.Image, ring)
	m.Kine.Orphans, m.Kine.Owners = orphans[:min(len(orphans), keptOrphans)], len(orphans)
	return err
}

// Migration is a k3s server that has both kinds of datastore. k3s renames the database once it has moved its keys.
type Migration struct {
	Database string `json:"database"`
	DataDir  string `json:"data_dir"`
	KineKeys int    `json:"kine_keys"`
	EtcdKeys int    `json:"etcd_keys"`
}

// ExamineServer holds the source at path against the k3s or rke2 server around it. Without a token, it takes that
// server's own.
func (m *Source) ExamineServer(ctx context.Context, c *source.Contents, path string, token distro.Token) error {
	if c.DB == nil || !c.DB.Whole() {
		return nil
	}
	m.findMigration(ctx, c)
	server := k3s.ServerDir(source.DataDirOf(path))
	if server == "" && token.Secret == "" {
		return nil
	}
	if token.Secret == "" {
		token, _ = k3s.ReadToken(filepath.Join(server, "token")) // the check says that there is none
	}
	check := func(im *mvcc.Image) error {
		records := map[string][]byte{}
		for _, row := range im.Select(im.Live(im.Revision()), mvcc.Match{Key: []byte(k3s.Prefix), Prefix: true}) {
			value, err := im.Pool.Value(row)
			if records[string(im.Pool.Key(row.Key))] = value; err != nil {
				return err
			}
		}
		m.K3s = k3s.Examine(records, token, server)
		return nil
	}
	if err := check(c.DB.Image); err != nil {
		return err
	}
	// The record may have been replaced in entries that only the WAL holds.
	if m.WAL != nil && m.WAL.LastWrite > m.DB.Index && (m.K3s.Token != k3s.Fits || m.K3s.Newer != nil) {
		if result, err := recovery.Run(ctx, c.DB.Pool, []*source.Contents{c}, recovery.Options{}); err == nil && result.Image != nil {
			if err := check(result.Image); err != nil {
				return err
			}
		}
	}
	if m.Dir != "" {
		name, _ := textfile.Read(filepath.Join(m.Dir, "name")) // k3s makes one up if there is none
		m.K3s.Name = strings.TrimSpace(name)
	}
	return ctx.Err()
}

// findMigration counts the keys of the other datastore, if there is one and it can be read.
func (m *Source) findMigration(ctx context.Context, c *source.Contents) {
	own, err := filepath.Abs(m.Dir)
	found := Migration{Database: filepath.Join(filepath.Dir(own), source.KineName), DataDir: filepath.Join(filepath.Dir(own), "etcd")}
	other, ownKeys, otherKeys := found.DataDir, &found.KineKeys, &found.EtcdKeys
	if own == found.DataDir {
		other, ownKeys, otherKeys = found.Database, otherKeys, ownKeys
	}
	if _, missing := os.Stat(other); err != nil || missing != nil || m.Dir == "" || own != found.Database && own != found.DataDir {
		return
	}
	s, err := source.Open(ctx, other, source.Options{})
	if err != nil {
		return
	}
	defer s.Close()
	theirs, err := s.Read(ctx, mvcc.NewPool(""), source.ReadOptions{Depth: mvcc.Everything, DBOnly: true, SkipChecksum: true})
	if err != nil || theirs.DB != nil && !theirs.DB.Whole() {
		return
	}
	if *ownKeys = c.DB.Summary().Keys; theirs.DB != nil {
		*otherKeys = theirs.DB.Summary().Keys
	}
	m.Migration = &found
}
