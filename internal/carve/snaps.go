package carve

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/format/snap"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// snapFile is where a .snap file starts, and how long it says that it is.
type snapFile struct{ at, size int64 }

// maxSnap is far above what the members take. Only a v2 store that is in use makes a larger file.
const maxSnap = 16 << 20

func findSnaps(data []byte, n int, base int64) (files []snapFile) {
	for off := 0; off < n; off += disk.Sector {
		if size := snap.SizeFrom(data[off:]); size > 0 && size <= maxSnap {
			files = append(files, snapFile{base + int64(off), size})
		}
	}
	return files
}

// read returns the file if its checksum holds. Most take two blocks, so the last is also looked for after the first.
func (f snapFile) read(image *disk.Image) ([]byte, snap.Snapshot, bool) {
	const block, reach = 4096, 1 << 20
	if f.size > image.Size {
		return nil, snap.Snapshot{}, false
	}
	data := make([]byte, f.size)
	image.Read(data, f.at)
	last := (f.size - 1) / block * block
	for at := f.at + last; at < min(f.at+reach, image.Size) || at == f.at+last; at += block {
		image.Read(data[last:], at)
		if s, _ := snap.Read(bytes.NewReader(data), f.size); s.Damage == "" { // reading memory cannot fail
			return data, s, true
		}
		if last == 0 || last > 3*block {
			break
		}
	}
	return nil, snap.Snapshot{}, false
}

// writeSnaps gives each raft snapshot to the logs that tell of it. Nothing else says whose it is.
func writeSnaps(image *disk.Image, files []snapFile, members []*part) error {
	for _, f := range files {
		data, s, ok := f.read(image)
		if !ok {
			continue
		}
		for _, m := range members {
			if !m.tellsOf(s) {
				continue
			}
			err := writeFile(filepath.Join(m.path, fmt.Sprintf("%016x-%016x.snap", s.Term, uint64(s.Index))), data)
			if err != nil && !errors.Is(err, fs.ErrExist) { // a peer or a copy has one of the same name
				return err
			}
		}
	}
	return nil
}

func (p *part) tellsOf(s snap.Snapshot) bool {
	hasMember := p.log.Member == 0 || slices.Contains(slices.Concat(s.ConfState.Voters, s.ConfState.Learners), p.log.Member)
	return hasMember && slices.ContainsFunc(p.log.SnapshotRecords, func(r wal.SnapshotRecord) bool {
		return r.Index == s.Index && r.Term == s.Term
	})
}

func writeFile(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}
