package carve

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

const block = 4096

func inBlocks(data []byte) []byte { return append(data, make([]byte, -len(data)&(block-1))...) }

func carveBytes(t testing.TB, r io.ReaderAt, size int) (*disk.Image, []Source) {
	image := disk.New(r, int64(size))
	sources, err := into(t.Context(), image, filepath.Join(t.TempDir(), "carved"))
	fixtures.Must(t, err)
	return image, sources
}

// segmentOf returns the only segment of a recorded member, and its frames.
func segmentOf(t testing.TB) ([]byte, []fixtures.Frame) {
	path := fixtures.LastSegment(t, fixtures.Incident(t, "db-missing").Path("m1"))
	data, _ := fixtures.ReadData(t, path)
	return inBlocks(data), fixtures.Frames(t, path)
}

// entriesOutside lists the entries of which no byte is in a range.
func entriesOutside(frames []fixtures.Frame, r disk.Range) (all []etcd.Index) {
	for _, f := range frames {
		if f.Index != 0 && (f.End <= r.Start || f.Offset >= r.End) {
			all = append(all, etcd.Index(f.Index))
		}
	}
	return all
}

func entriesIn(s Source) (all []etcd.Index) {
	for _, span := range s.Entries {
		for index := span.First; index <= span.Last; index++ {
			all = append(all, index)
		}
	}
	return all
}

// Fragments of four blocks put their ends at every kind of place: between records, after a length word, and in data.
func TestALogInReversedFragmentsIsWhole(t *testing.T) {
	segment, frames := segmentOf(t)
	fragments := slices.Collect(slices.Chunk(segment, 4*block))
	slices.Reverse(fragments)
	image := slices.Concat(fragments...)
	_, sources := carveBytes(t, bytes.NewReader(image), len(image))
	if len(sources) != 1 || !slices.Equal(entriesIn(sources[0]), entriesOutside(frames, disk.Range{})) {
		t.Fatalf("%+v", sources)
	}
}

type failingDisk struct {
	io.ReaderAt
	bad disk.Range
}

func (d failingDisk) ReadAt(p []byte, off int64) (int, error) {
	if off < d.bad.End && off+int64(len(p)) > d.bad.Start {
		return 0, syscall.EIO
	}
	return d.ReaderAt.ReadAt(p, off)
}

func TestAnUnreadableRangeCostsOnlyItsRecords(t *testing.T) {
	segment, frames := segmentOf(t)
	bad := disk.Range{Start: 40 * block, End: 43 * block}
	image, sources := carveBytes(t, failingDisk{bytes.NewReader(segment), bad}, len(segment))
	if !slices.Equal(image.Unreadable(), disk.Ranges{bad}) || len(sources) != 1 {
		t.Fatalf("%v could not be read, and the sources are %+v", image.Unreadable(), sources)
	}
	// The first record after the damage has nothing before it to be checked by.
	next := frames[slices.IndexFunc(frames, func(f fixtures.Frame) bool { return f.Offset >= bad.End })]
	if want := entriesOutside(frames, disk.Range{Start: bad.Start, End: next.End}); !slices.Equal(entriesIn(sources[0]), want) {
		t.Fatalf("the log has %v", sources[0].Entries)
	}
}

func TestARecordWithAChangedByteIsLeftOut(t *testing.T) {
	segment, frames := segmentOf(t)
	long := frames[500+slices.IndexFunc(frames[500:], func(f fixtures.Frame) bool { return f.End-f.Offset > 200 })]
	segment[long.Offset+100] ^= 1
	_, sources := carveBytes(t, bytes.NewReader(segment), len(segment))
	if want := entriesOutside(frames, disk.Range{Start: long.Offset, End: long.End}); !slices.Equal(entriesIn(sources[0]), want) {
		t.Fatalf("entry %d was changed, and the log has %v", long.Index, sources[0].Entries)
	}
}

// FuzzImage changes a member's records and pages behind their checksums, and the order of the blocks that they lie in.
func FuzzImage(f *testing.F) {
	for _, seed := range fixtures.Seeds(f) {
		f.Add(seed.Records, seed.Pages, seed.SnapBody, []byte{})
		f.Add(seed.Records, seed.Pages, seed.SnapBody, []byte{1, 9, 3, 5, 0, 12})
	}
	f.Fuzz(func(t *testing.T, records, pages, snap, swaps []byte) {
		segments := inBlocks(slices.Concat(fuzzing.Segments(records)...))
		blocks := slices.Collect(slices.Chunk(slices.Concat(segments, fuzzing.DB(pages), inBlocks(fuzzing.Snap(snap))), block))
		for ; len(swaps) >= 2; swaps = swaps[2:] {
			a, b := int(swaps[0])%len(blocks), int(swaps[1])%len(blocks)
			blocks[a], blocks[b] = blocks[b], blocks[a]
		}
		image := slices.Concat(blocks...)
		fuzzing.Within(t, 32<<20, len(image), func() {
			_, sources := carveBytes(t, bytes.NewReader(image), len(image))
			for _, s := range sources {
				_, err := os.Stat(s.Path)
				fixtures.Must(t, err)
			}
		})
	})
}
