package source_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Each commit moves an amount between two rows, anywhere in the tree, so only a copy of one commit adds up.
func TestStillIsOneCommitOfABusyDB(t *testing.T) {
	const rows = 10000
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	member, name := t.TempDir(), []byte("key")
	check(os.Mkdir(filepath.Join(member, "snap"), 0o700))
	db, err := bbolt.Open(filepath.Join(member, source.DBName), 0o600, &bbolt.Options{NoSync: true, FreelistType: bbolt.FreelistMapType})
	check(err)
	defer db.Close()
	add := func(b *bbolt.Bucket, row int, amount uint64) error {
		key, value := fmt.Appendf(nil, "%08d", row), make([]byte, 500)
		copy(value, b.Get(key))
		binary.BigEndian.PutUint64(value, binary.BigEndian.Uint64(value)+amount)
		return b.Put(key, value)
	}
	check(db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucket(name)
		for row := 0; err == nil && row < rows; row++ {
			err = add(b, row, 0)
		}
		return err
	}))
	ctx, stop := context.WithCancel(t.Context())
	var writer errgroup.Group
	defer func() { stop(); check(writer.Wait()) }()
	writer.Go(func() (err error) {
		for ; err == nil && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			err = db.Update(func(tx *bbolt.Tx) error {
				amount := rand.Uint64()
				return errors.Join(add(tx.Bucket(name), rand.IntN(rows), amount), add(tx.Bucket(name), rand.IntN(rows), -amount))
			})
		}
		return err
	})

	for range 3 {
		still, err := source.TakeStill(t.Context(), func() (*source.Source, error) { return source.OpenMember(member, "") }, scratch.Dir(t.TempDir()))
		check(err)
		f := still.Open().File(source.DBName)
		copied, err := bolt.Open(f, f.Size)
		check(err)
		tree := copied.Tree(copied.Commits()[0])
		buckets, _, err := tree.Buckets()
		check(err)
		var count, sum uint64
		for _, b := range buckets {
			_, err = tree.Walk(b, func(item bolt.Item) { count, sum = count+1, sum+binary.BigEndian.Uint64(item.Value) })
			check(err)
		}
		check(tree.CheckFreelist())
		still.Close()
		if count != rows || sum != 0 || len(tree.Damage()) > 0 {
			t.Fatalf("the copy has %d rows that add up to %d, and the damage %v", count, sum, tree.Damage())
		}
	}
}
