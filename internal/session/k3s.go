package session

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// examineServer holds the source at path against the k3s or rke2 server around it. Without a token, it takes that
// server's own.
func (e examination) examineServer(ctx context.Context, path string, token distro.Token) error {
	if !e.dbWhole() {
		return nil
	}
	e.facts.Migration = findMigration(ctx, e.contents)
	server := k3s.ServerDir(source.DataDirOf(path))
	if server == "" && token.Secret == "" {
		return nil
	}
	if token.Secret == "" {
		token, _ = k3s.ReadToken(filepath.Join(server, "token")) // the check says that there is none
	}
	check, err := checkBootstrap(e.contents.DB.Image, token, server)
	if err != nil {
		return err
	}
	// The record may have been replaced in entries that only the WAL holds.
	if e.logHasLaterWrites() && (check.Token != k3s.Fits || check.Newer != nil) {
		if result, failed := e.rebuild(ctx, recovery.Options{}); failed == nil && result.Image != nil {
			if check, err = checkBootstrap(result.Image, token, server); err != nil {
				return err
			}
		}
	}
	if dir := e.contents.Dir; dir != "" {
		name, _ := textfile.Read(filepath.Join(dir, "name")) // k3s makes one up if there is none
		check.Name = strings.TrimSpace(name)
	}
	e.facts.K3s = check
	return ctx.Err()
}

// checkBootstrap holds an image's bootstrap records against a token and a server's files.
func checkBootstrap(im *mvcc.Image, token distro.Token, server string) (*k3s.Check, error) {
	records := map[string][]byte{}
	live := im.Live(im.Revision())
	defer mvcc.Discard(live, im.Rows)
	for _, row := range im.Select(live, mvcc.Match{Key: []byte(k3s.Prefix), Prefix: true}) {
		value, err := im.Pool.Value(row)
		if err != nil {
			return nil, err
		}
		records[string(im.Pool.Key(row.Key))] = value
	}
	return k3s.Examine(records, token, server), nil
}

// findMigration counts the keys of both datastores. It returns nil unless the source is one of the two that k3s keeps
// side by side, and the other is there and can be read.
func findMigration(ctx context.Context, c *source.Contents) *facts.Migration {
	own, err := filepath.Abs(c.Dir)
	if err != nil || c.Dir == "" {
		return nil
	}
	folder := filepath.Dir(own)
	found := &facts.Migration{Database: filepath.Join(folder, source.KineName), DataDir: filepath.Join(folder, "etcd")}
	other, ownKeys, otherKeys := found.DataDir, &found.KineKeys, &found.EtcdKeys
	if own == found.DataDir {
		other, ownKeys, otherKeys = found.Database, otherKeys, ownKeys
	} else if own != found.Database {
		return nil
	}
	keys, readable := countKeys(ctx, other)
	if !readable {
		return nil
	}
	*ownKeys, *otherKeys = c.DB.Summary().Keys, keys
	return found
}

// countKeys counts the live keys of the store at path. A data dir without a db has none.
func countKeys(ctx context.Context, path string) (keys int, readable bool) {
	if _, err := os.Stat(path); err != nil {
		return 0, false
	}
	s, err := source.Open(ctx, path, source.Options{})
	if err != nil {
		return 0, false
	}
	defer s.Close()
	c, err := s.Read(ctx, mvcc.NewPool(""), source.ReadOptions{Depth: mvcc.Everything, DBOnly: true, SkipChecksum: true})
	switch {
	case err != nil, c.DB != nil && !c.DB.Whole():
		return 0, false
	case c.DB == nil:
		return 0, true
	}
	return c.DB.Summary().Keys, true
}
