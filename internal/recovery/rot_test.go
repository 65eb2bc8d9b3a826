package recovery_test

import (
	"bytes"
	"crypto/sha256"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

var object = regexp.MustCompile(`\{"apiVersion".*?"\}\}`)

// lastWrite is an entry whose value etcd served at the end, with the place of that value in the db.
type lastWrite struct {
	frame, inDB int
	key         string
}

func (l life) lastWrites(t *testing.T, frames []fixtures.Frame) (found []lastWrite) {
	segment, err := os.ReadFile(fixtures.LastSegment(t, l.dir))
	fixtures.Must(t, err)
	db, err := os.ReadFile(fixtures.DB(l.dir))
	fixtures.Must(t, err)
	for n, frame := range frames {
		value := object.Find(segment[frame.Offset:frame.End])
		for key, record := range l.final {
			if record.Sum == sha256.Sum256(value) {
				found = append(found, lastWrite{n, bytes.Index(db, value), key})
			}
		}
	}
	return found
}

// A row that follows the last tie before a gap may be from either side of the gap's start. The clients here change one
// byte of a value at times, so a later version can look like a rotten copy of an earlier one.
func TestRotBesideAGapInTheLog(t *testing.T) {
	for name, prefix := range map[string]string{"Kubernetes": "/registry/configmaps/ns/", "another client": "/toys/"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := live(t, prefix)
			segment, db := fixtures.LastSegment(t, l.dir), fixtures.DB(l.dir)
			frames := fixtures.Frames(t, segment)
			writes := l.lastWrites(t, frames)
			doubted, misjudged := 0, 0
			for n, w := range writes[:len(writes)-1] {
				// The gap starts somewhere up to the next of these entries, and takes that one too.
				from, to := frames[w.frame+1+n%(writes[n+1].frame-w.frame)].Offset, frames[writes[n+1].frame].End
				sound := fixtures.ReadAt(t, segment, from, to-from)
				fixtures.Overwrite(t, segment, from, bytes.Repeat([]byte{0xa5}, len(sound)))
				misjudged += len(l.wrongButDoubted(t, rebuild(t, recovery.Options{}, l.dir)))

				fixtures.FlipBit(t, db, int64(w.inDB+300), 1)
				r := rebuild(t, recovery.Options{}, l.dir)
				if slices.Contains(l.wrongButDoubted(t, r), w.key) {
					t.Errorf("%s stays rotten, with a gap from byte %d to %d", w.key, from, to)
				}
				if slices.Contains(doubtedKeys(r), w.key) {
					doubted++
				}
				fixtures.FlipBit(t, db, int64(w.inDB+300), 1)
				fixtures.Overwrite(t, segment, from, sound)
			}
			if len(writes) < 40 || doubted > len(writes)/4 || misjudged > 2 {
				t.Errorf("of %d rows, %d were mended only with a doubt, and %d sound ones were doubted", len(writes), doubted, misjudged)
			}
		})
	}
}

func doubtedKeys(r rebuilt) (keys []string) {
	for _, loss := range r.Proof.Losses {
		if loss.Cause == verdict.Likeness {
			keys = append(keys, loss.Keys...)
		}
	}
	return keys
}

// wrongButDoubted returns the keys that are not as etcd served them, and fails unless a loss names each.
func (l life) wrongButDoubted(t *testing.T, r rebuilt) (wrong []string) {
	t.Helper()
	fixtures.Must(t, r.Refusal())
	wrong = r.keys.Diff(l.final)
	for _, key := range wrong {
		if !slices.Contains(doubtedKeys(r), key) {
			t.Errorf("%s is wrong, and no loss names it", key)
		}
	}
	return wrong
}
