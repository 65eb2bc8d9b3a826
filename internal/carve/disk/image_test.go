package disk

import (
	"bytes"
	"slices"
	"syscall"
	"testing"
)

// failing is a disk of ones that cannot read some ranges. With abrupt, a read that meets one returns nothing at all.
type failing struct {
	bad      Ranges
	abrupt   bool
	failures int
}

func (f *failing) ReadAt(p []byte, off int64) (int, error) {
	bad, found := f.bad.First(Range{off, off + int64(len(p))})
	if !found {
		return copy(p, bytes.Repeat([]byte{1}, len(p))), nil
	}
	f.failures++
	if f.abrupt {
		return 0, syscall.EIO
	}
	return copy(p, bytes.Repeat([]byte{1}, int(max(bad.Start-off, 0)))), syscall.EIO
}

func TestReadGoesRoundDamage(t *testing.T) {
	const size = 4<<20 + 512
	bad := Ranges{{0, block}, {10 * block, 11 * block}, {100 * block, 700 * block}, {4 << 20, size}}
	want := bytes.Repeat([]byte{1}, size)
	for _, r := range bad {
		clear(want[r.Start:r.End])
	}
	for _, abrupt := range []bool{false, true} {
		disk := &failing{bad: bad, abrupt: abrupt}
		image, got := New(disk, size), bytes.Repeat([]byte{2}, size)
		if image.Read(got, 0) || !bytes.Equal(got, want) || !slices.Equal(image.Unreadable(), bad) {
			t.Fatalf("abrupt %v: wrong bytes, or the wrong ranges: %v", abrupt, image.Unreadable())
		}
		first := disk.failures
		if image.Read(got, 0); first > 40 || disk.failures != first || !bytes.Equal(got, want) {
			t.Errorf("abrupt %v: %d reads failed, and %d more the second time", abrupt, first, disk.failures-first)
		}
	}
}

func TestReadOutsideTheImageGivesZeros(t *testing.T) {
	image := New(&failing{}, 2)
	for off, want := range map[int64]string{-9: "\x00\x00\x00\x00", -1: "\x00\x01\x01\x00", 9: "\x00\x00\x00\x00"} {
		if got := []byte("abcd"); image.Read(got, off) || string(got) != want {
			t.Errorf("at %d: %q", off, got)
		}
	}
}
