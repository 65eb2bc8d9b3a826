package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// KineName is the name of the database within a kine source, whatever the file is called.
const KineName = "state.db"

// The endings of SQLite's files beside a database. The -shm is only an index of the -wal.
const (
	WALSuffix = "-wal"
	SHMSuffix = "-shm"
)

// looksLikeKine also recognises a database that has lost its first page.
func looksLikeKine(head []byte) bool {
	if sqlite.HasMagic(head) {
		return true
	}
	return sqlite.HasTablePage(head) && (bytes.Contains(head, []byte("compact_rev_key")) || bytes.Contains(head, []byte("/registry/")))
}

// IsKine reports whether a path is a kine database, or the fence that a repair has put in the place of one.
func IsKine(path string) bool {
	return fileio.IsDir(path+jobfile.KineSuffix) || sniffFile(path) == kineFormat
}

// kineAt returns the database that a path names, which may be a link to it or the folder that holds it, or else "".
// SQLite keeps its other files beside the link's target.
func kineAt(path string) string {
	if fileio.IsDir(path) && !fileio.IsDir(path+jobfile.KineSuffix) {
		if isMember(path) || isMember(filepath.Join(path, "member")) {
			return ""
		}
		path = filepath.Join(path, KineName)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		path, _ = filepath.EvalSymlinks(path) // a link that leads nowhere names no database
	}
	if path == "" || !IsKine(path) {
		return ""
	}
	return path
}

// addKine opens the database at path. Its -wal and -shm are beside it, or else beside sides.
func (s *Source) addKine(path, sides string) error {
	s.Kind, s.Dir = Kine, path
	for _, suffix := range []string{"", SHMSuffix, WALSuffix} {
		f, err := openFile(path+suffix, KineName+suffix)
		if suffix != "" && errors.Is(err, fs.ErrNotExist) {
			if f, err = openFile(cmp.Or(sides, path)+suffix, KineName+suffix); errors.Is(err, fs.ErrNotExist) {
				continue
			}
		}
		if err != nil {
			return err
		}
		s.Files = append(s.Files, f)
	}
	if s.File(KineName) == nil {
		return s.unfinished("it is a folder")
	}
	journal, err := openFile(path+journalSuffix, path+journalSuffix)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !journal.regular() {
		return nil
	} else if err != nil {
		return err
	}
	defer journal.close()
	return s.refuseJournal(journal)
}

const journalSuffix = "-journal"

// SideSuffixes lists the endings of all the files that may belong to a database.
func SideSuffixes() []string { return []string{SHMSuffix, WALSuffix, journalSuffix} }

// AddSides completes a source from OpenBlob, if it is a plain kine database, with the files that are kept beside it. open
// returns nil for one that is not there. If it fails, the source is closed.
func (s *Source) AddSides(open func(suffix string) (Blob, error)) (*Source, error) {
	if s.Kind != Kine || len(s.Wrappers) > 0 {
		return s, nil
	}
	for _, suffix := range SideSuffixes() {
		b, err := open(suffix)
		if b != nil {
			err = s.addSide(fileOf(b), suffix)
		}
		if err != nil {
			return s.finish(err)
		}
	}
	return s.finish(nil)
}

func (s *Source) addSide(f *File, suffix string) error {
	if suffix == journalSuffix {
		defer f.close()
		return s.refuseJournal(f)
	}
	f.Name, s.Files = KineName+suffix, append(s.Files, f)
	return nil
}

// refuseJournal turns away a database that SQLite has yet to roll back. kine's default mode never leaves one.
func (s *Source) refuseJournal(f *File) error {
	head := make([]byte, min(f.Size, 8))
	if _, err := f.blob.ReadAt(head, 0); err != nil {
		return err
	}
	if err := f.Unreadable().Check(0, int64(len(head))); err != nil {
		return errs.New("read %s: %w", f.Name, err).Because("It may hold half a transaction. Copy the disk with ddrescue, and use the copy.")
	}
	if !sqlite.HasJournalMagic(head) {
		return nil // a finished journal has lost its magic
	}
	return errs.New("%s is half-way through a transaction, which %s must roll back", s.Name, f.Name).
		Because("Copy both files, let kine or the sqlite3 program open the copy once, and use that.")
}

// takeKine makes the source from a database out of an archive, and from its own files among the rest, which it takes out.
func (s *Source) takeKine(db *File, rest *[]*File) (err error) {
	s.Kind, s.Files = Kine, []*File{db}
	var left []*File
	for _, f := range *rest {
		switch suffix := strings.TrimPrefix(entryName(f.Name), entryName(db.Name)); suffix {
		case WALSuffix, SHMSuffix:
			f.Name, s.Files = KineName+suffix, append(s.Files, f)
			continue
		case journalSuffix:
			err = s.refuseJournal(f)
		}
		left = append(left, f)
	}
	db.Name, *rest = KineName, left
	return err
}

func isSideFile(name string) bool {
	return strings.HasSuffix(name, WALSuffix) || strings.HasSuffix(name, SHMSuffix) || strings.HasSuffix(name, journalSuffix)
}

func (s *Source) section(name string) *io.SectionReader {
	if f := s.File(name); f != nil {
		return io.NewSectionReader(f, 0, f.Size)
	}
	return io.NewSectionReader(bytes.NewReader(nil), 0, 0)
}

// readKine also gives the table as the source's db, which is all that a reader of keys needs.
func (s *Source) readKine(ctx context.Context, pool *mvcc.Pool, opts ReadOptions) (*Contents, error) {
	file, err := sqlite.Open(s.section(KineName), s.section(KineName+WALSuffix), s.section(KineName+SHMSuffix))
	var table *kine.Table
	if err == nil {
		table, err = kine.Read(ctx, pool, s.Name, file, opts.Depth, !opts.SkipChecksum)
	}
	if err != nil {
		return nil, errs.New("read %s: %w", s.Name, err)
	}
	db := &mvcc.DB{Image: table.Image}
	db.Allocated, db.InUse = table.Size(), table.InUse()
	if !table.RowsReadable() {
		db.Holes = []mvcc.Hole{{Before: mvcc.End}}
	}
	return &Contents{Source: s, Kine: table, DB: &DBFile{DB: db, File: s.File(KineName), Checksum: NoChecksum}}, nil
}

// kineHolder finds a process with the database open. In WAL mode each connection keeps a lock on it and on the -shm.
func (s *Source) kineHolder() *Holder {
	for _, name := range []string{KineName, KineName + SHMSuffix} {
		if f := s.File(name); f != nil {
			if pid, locked := f.lockedBy(rangeHolder); locked {
				return holderOf(name, pid)
			}
		}
	}
	return nil
}
