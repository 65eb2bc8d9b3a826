package session

import (
	"context"
	"io"
	"os"
	"path"
	"strings"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/source/bucket"
)

// buckets is a session's client, and the objects that it has asked about. Only the operator's machine reaches a bucket.
type buckets struct {
	setUp  sync.Once
	client *bucket.Client
	// folder is the one that the settings of --s3-from name, and failure says why there is no client.
	folder  bucket.Address
	failure error

	mu      sync.Mutex
	objects map[string]*object
}

// object is what a session knows of one address. It stands for the same bytes for as long as the session lasts.
type object struct {
	mu    sync.Mutex
	asked bool
	// head is nil if there is no object at the address, and copy until it has been downloaded.
	head *bucket.Head
	copy *os.File
}

// locateInBucket checks an s3:// address, and makes the client that the rest of this file uses. With --s3-from, a bare
// s3:// stands for the cluster's own folder, whose address it returns.
func (s *Session) locateInBucket(ctx context.Context, address string) (string, error) {
	b, isOwn := &s.buckets, address == scheme.S3 && s.S3From != ""
	if _, err := bucket.Parse(address); err != nil && !isOwn {
		return "", err
	}
	b.setUp.Do(func() { b.client, b.folder, b.failure = s.newBucketClient(ctx) })
	if b.failure != nil || !isOwn {
		return address, b.failure
	}
	_, err := bucket.Parse(b.folder.String())
	return b.folder.String(), err
}

// listBucket returns every object in the folder that an address names, or else those whose keys start as it does.
func (s *Session) listBucket(ctx context.Context, address string) ([]bucket.Object, error) {
	a, err := bucket.Parse(address)
	if err != nil {
		return nil, err
	}
	return s.buckets.client.List(ctx, a)
}

// isObject reports whether an address names one object, or with #INNER a part of one.
func (s *Session) isObject(ctx context.Context, address string) (bool, error) {
	o, _, err := s.findObject(ctx, address)
	return o != nil, err
}

// headObject says what the server knows of an object, without downloading it.
func (s *Session) headObject(ctx context.Context, address string) (bucket.Head, error) {
	o, _, err := s.findObject(ctx, address)
	switch {
	case err != nil:
		return bucket.Head{}, err
	case o == nil:
		return bucket.Head{}, s.buckets.client.Absent(address)
	}
	return *o.head, nil
}

// findObject returns nil if there is no such object. An address that is no key as a whole may be OBJECT#INNER.
func (s *Session) findObject(ctx context.Context, address string) (o *object, inner string, err error) {
	o, err = s.objectAt(ctx, address)
	// Without the right to list, a key that is not there is denied.
	if at := strings.LastIndexByte(address, '#'); at > 0 && o == nil && (err == nil || bucket.Is(err, bucket.Denied)) {
		o, err = s.objectAt(ctx, address[:at])
		inner = address[at+1:]
	}
	return o, inner, err
}

func (s *Session) objectAt(ctx context.Context, address string) (*object, error) {
	a, err := bucket.Parse(address)
	if err != nil {
		return nil, err
	}
	o := s.buckets.entry(address)
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.asked {
		o.head, err = s.buckets.client.Find(ctx, a)
		o.asked = err == nil
	}
	if o.head == nil {
		return nil, err
	}
	return o, nil
}

func (b *buckets) entry(address string) *object {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.objects[address] == nil {
		b.objects[address] = &object{}
	}
	return b.objects[address]
}

// openObject opens an object as a source. It is downloaded the first time.
func (s *Session) openObject(ctx context.Context, address string, opts source.Options) (*source.Source, error) {
	o, inner, err := s.findObject(ctx, address)
	if err != nil {
		return nil, err
	}
	if o == nil {
		if _, err := s.listBucket(ctx, address); err != nil { // a HEAD does not tell a missing bucket from a missing key
			return nil, err
		}
		return nil, s.buckets.client.Absent(address)
	}
	blob, err := s.fetch(ctx, o)
	if err != nil {
		return nil, err
	}
	opened, err := source.OpenBlob(ctx, address, blob, inner, opts)
	if err != nil {
		return nil, err
	}
	return opened.AddSides(func(suffix string) (source.Blob, error) { return s.fetchSide(ctx, address, suffix) })
}

// fetchSide downloads the object whose key is that of a database with a suffix, or returns nil if there is none.
func (s *Session) fetchSide(ctx context.Context, address, suffix string) (source.Blob, error) {
	o, err := s.objectAt(ctx, address+suffix)
	switch {
	case bucket.Is(err, bucket.Denied):
		return nil, errs.New("%s is kine's database, whose newest writes may be in the files beside it: %w", address, err).
			Because("Without s3:ListBucket, a file that is not there is denied too. Allow that, or download the database with any " +
				"-wal and -shm, and use the copy.")
	case o == nil:
		return nil, err
	}
	return s.fetch(ctx, o)
}

func (s *Session) fetch(ctx context.Context, o *object) (_ source.Blob, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.copy == nil {
		if o.copy, err = s.download(ctx, o.head.Object); err != nil {
			return nil, err
		}
	}
	stat := fileio.Stat{Name: path.Base(o.head.Key), Size: o.head.Size, Mode: 0o600, ModTime: o.head.ModTime}
	return source.CopyBlob(o.copy, stat, o.head.ETag)
}

func (s *Session) download(ctx context.Context, o bucket.Object) (*os.File, error) {
	if err := s.Scratch().Need(o.Size); err != nil {
		return nil, err
	}
	file, err := s.Scratch().File()
	if err != nil {
		return nil, err
	}
	add, done := progress.Start(ctx, "downloading "+path.Base(o.Key), o.Size)
	defer done()
	if err := s.buckets.client.Download(ctx, o, scratchWriter{file, s.Scratch(), o.Address, add}); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// scratchWriter takes a download, and advances its progress.
type scratchWriter struct {
	file    io.Writer
	dir     scratch.Dir
	address string
	add     func(int64)
}

func (w scratchWriter) Write(p []byte) (n int, err error) {
	if err := failpoint.Do("write", "scratch", func() error { n, err = w.file.Write(p); return err }); err != nil {
		return n, &scratch.Error{Err: errs.New("cannot download %s into %s: %w", w.address, w.dir.Path(), err).
			Because("Name a folder with more room with --scratch-dir.")}
	}
	w.add(int64(n))
	return n, nil
}

// dropObject frees the scratch copies of an object and of SQLite's files beside it, once the sources that were opened on
// them are closed too.
func (s *Session) dropObject(address string) {
	for _, suffix := range append(source.SideSuffixes(), "") {
		s.buckets.entry(address + suffix).drop()
	}
}

func (o *object) drop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.copy != nil {
		o.copy.Close()
		o.copy = nil
	}
}

func (s *Session) dropObjects() {
	for _, o := range s.buckets.objects {
		o.drop()
	}
}
