package source

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

// needed reports whether a file bears on the member's data. etcd's .tmp files hold nothing, and a separate WAL folder
// may hold files that are not etcd's, which a job leaves where they are.
func (f *File) needed() bool {
	return f.regular() && (!strings.HasPrefix(f.Name, "wal/") || strings.Contains(f.Name, ".wal"))
}

// Send writes the source's files as one compressed stream for Receive.
func (s *Source) Send(w io.Writer) error {
	z, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(z)
	for _, f := range s.Files {
		if !f.needed() {
			continue
		}
		h := &tar.Header{Name: f.Name, Size: f.Size, Mode: int64(f.Mode.Perm()), Uid: f.UID, Gid: f.GID, ModTime: f.ModTime}
		if err := archive.WriteHeader(h); err != nil {
			return err
		}
		if _, err := io.Copy(archive, io.NewSectionReader(f, 0, f.Size)); err != nil {
			return err
		}
	}
	return errors.Join(sendJSON(archive, savedEntry, s.Saved), sendJSON(archive, unreadableEntry, s.Unreadable()), archive.Close(), z.Close())
}

// No file of a source has the name of one of these entries.
const (
	savedEntry = "saved/config"
	// unreadableEntry lists the ranges that were sent as filler. It comes last, since sending may find more.
	unreadableEntry = "unreadable/ranges"
)

func sendJSON[T any](archive *tar.Writer, name string, value T) error {
	data, err := json.Marshal(value)
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(data))})
	}
	if err == nil {
		_, err = archive.Write(data)
	}
	return err
}

// Receive rebuilds a source in scratch space from what Send wrote on another host.
func Receive(ctx context.Context, header Header, r io.Reader, dir scratch.Dir) (*Source, error) {
	z, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer z.Close()
	s := &Source{Header: Header{Name: header.Name}}
	u := &unpacker{ctx: ctx, source: s, scratch: dir}
	var unreadable []Unreadable
	for archive := tar.NewReader(z); err == nil && s.Cut == ""; {
		var h *tar.Header
		switch h, err = archive.Next(); {
		case err != nil:
		case h.Name == savedEntry:
			err = json.NewDecoder(archive).Decode(&s.Saved)
		case h.Name == unreadableEntry:
			err = json.NewDecoder(archive).Decode(&unreadable)
		default:
			stat := fileio.Stat{Name: h.Name, Mode: h.FileInfo().Mode(), UID: h.Uid, GID: h.Gid, ModTime: h.ModTime}
			s.Files, err = u.keep(s.Files, stat, archive, true)
		}
	}
	if !errors.Is(err, io.EOF) {
		s.Close()
		return nil, fmt.Errorf("the copy of %s did not arrive whole: %w", s.Name, errors.Join(err, io.ErrUnexpectedEOF))
	}
	s.Header = header
	s.inherit(unreadable)
	return s, nil
}

// Fingerprint changes whenever a byte of the source's data does. It ignores times and owners, so it holds for a copy.
// Unreadable bytes count as the filler that a copy gets in their place. A file whose keeper gives it a version is not
// read.
func (s *Source) Fingerprint(ctx context.Context) (string, error) {
	prints, err := s.Fingerprints(ctx)
	return prints.All, err
}

// Fingerprints is a source's fingerprint, that of its db alone, and that of all but its db.
type Fingerprints struct{ All, DB, Log string }

// Fingerprints takes them in one reading.
func (s *Source) Fingerprints(ctx context.Context) (prints Fingerprints, _ error) {
	all := sha256.New()
	for _, f := range s.Files {
		if !f.needed() {
			continue
		}
		sum, err := f.fingerprint(ctx)
		if err != nil {
			return Fingerprints{}, fmt.Errorf("read %s: %w", s.Name, err)
		}
		line := fmt.Sprintf("%q %d %x\n", f.Name, f.Size, sum)
		if f.Name == DBName {
			prints.DB = line
		} else {
			prints.Log += line
		}
		all.Write([]byte(line))
	}
	prints.All = fmt.Sprintf("%x", all.Sum(nil)[:16])
	return prints, nil
}

func (f *File) fingerprint(ctx context.Context) (uint64, error) {
	if version := f.blob.Version(); version != "" {
		return xxhash.Sum64String(version), nil
	}
	const run = 16 // chunks in a row, so that a cold disk sees long reads
	var offsets []int64
	for off, end := int64(0), fileio.DataEnd(f.Size, f.NextData); off < end; off += chunkSize {
		offsets = append(offsets, off)
	}
	sum := xxhash.New()
	err := parallel.Map(ctx, offsets, run, func() func([]int64, []string) ([]string, error) {
		buf := make([]byte, min(chunkSize, f.Size))
		return func(offsets []int64, lines []string) ([]string, error) {
			for _, off := range offsets {
				chunk := buf[:min(chunkSize, f.Size-off)]
				if f.NextData(off) >= off+int64(len(chunk)) {
					continue
				}
				if _, err := f.ReadAt(chunk, off); err != nil {
					return nil, err
				}
				// Zeros count as a hole does, since a copy may have either.
				if !fileio.IsZero(chunk) {
					lines = append(lines, fmt.Sprintln(off, xxhash.Sum64(chunk)))
				}
			}
			return lines, nil
		}
	}, func(line string) { _, _ = sum.WriteString(line) }) // it cannot fail
	return sum.Sum64(), err
}
