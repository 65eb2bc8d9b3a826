package carve

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

const longKey = "/key/20"

// dbWithALongValue has bbolt write forty rows, and returns the file and where a block in the middle of one value starts.
func dbWithALongValue(t *testing.T, pageSize int) (file []byte, middle int) {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{PageSize: pageSize, NoFreelistSync: true, NoSync: true})
	fixtures.Must(t, err)
	fixtures.Must(t, db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucket([]byte(mvcc.KeyBucket))
		for i := 0; i < 40 && err == nil; i++ {
			key, value := fmt.Sprint("/key/", i), strings.Repeat(fmt.Sprint("short ", i), 100)
			if key == longKey {
				value = strings.Repeat("long", 6*block/4)
			}
			row := mvcc.Row{Main: etcd.Revision(i + 2), Create: etcd.Revision(i + 2), Version: 1}
			err = bucket.Put(row.AppendKey(nil), row.Encode(nil, []byte(key), []byte(value)))
		}
		return err
	}))
	fixtures.Must(t, db.Close())
	file, err = os.ReadFile(path)
	fixtures.Must(t, err)
	return file, (bytes.Index(file, []byte("longlong"))/block + 3) * block
}

func TestALongValueIsNeverSilentlyWrong(t *testing.T) {
	file, middle := dbWithALongValue(t, block)
	text, random := bytes.Repeat([]byte("text"), 2*block), make([]byte, 8*block)
	for i := range random {
		random[i] = byte(i * 167)
	}
	replaced := func(with []byte) []byte { return slices.Concat(file[:middle], with[:block], file[middle+block:]) }
	split := func(between ...[]byte) []byte {
		return slices.Concat(file[:middle], slices.Concat(between...), file[middle:])
	}
	const whole, inferred, dropped = "whole", "inferred", "dropped"
	for name, c := range map[string]struct {
		image []byte
		want  string
	}{
		"in one piece":                    {file, whole},
		"split by other bytes":            {split(random), inferred},
		"split by a text file":            {split(text, inBlocks([]byte("its end"))), inferred},
		"split by text that does not end": {split(text), dropped},
		"with a block of zeros":           {replaced(make([]byte, block)), dropped},
		"with ddrescue's filler":          {replaced(bytes.Repeat([]byte("UNREADABLESECTOR"), block)), dropped},
		"with a block of other bytes":     {replaced(random), inferred},
	} {
		_, sources := carveBytes(t, bytes.NewReader(c.image), len(c.image))
		s, got := sources[0], whole
		if slices.Equal(s.Inferred, []string{longKey}) {
			got = inferred
		} else if slices.Equal(s.Dropped, []string{longKey}) {
			got = dropped
		}
		// The long value's neighbours in its leaf are kept in any case.
		if lost := 40 - s.DB.Keys; got != c.want || lost != len(s.Dropped) || s.DB.Whole != (lost == 0) {
			t.Errorf("%s: want the value %s, not %s, with %+v", name, c.want, got, s.DB)
		}
		carved, err := os.ReadFile(s.Path)
		fixtures.Must(t, err)
		if intact := bytes.Contains(carved, bytes.Repeat([]byte("long"), 6*block/4)); c.want != dropped && len(c.image) > len(file) && !intact {
			t.Errorf("%s: the value was joined in the wrong place", name)
		}
	}
}

func TestLargePages(t *testing.T) {
	for _, pageSize := range []int{16 << 10, 64 << 10} {
		file, _ := dbWithALongValue(t, pageSize)
		image := slices.Concat(make([]byte, 3*block), file)
		if _, sources := carveBytes(t, bytes.NewReader(image), len(image)); len(sources) != 1 || !sources[0].DB.Whole || sources[0].DB.Keys != 40 {
			t.Errorf("pages of %d bytes: %+v", pageSize, sources)
		}
	}
}
