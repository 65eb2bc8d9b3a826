package bundle

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/format/bundlefile"
)

// Limits on a bundle. It is read in memory, and none of its names is ever used as a path.
const (
	maxEntries  = 1000
	maxFile     = 64 << 20
	maxUnpacked = 256 << 20
	// maxValues bounds the items in all the JSON, since a few bytes of it can stand for a large struct.
	maxValues = 2_000_000
	// MaxWALLines is the share of those limits that the outlines of all the WALs may take.
	MaxWALLines = 4_000_000
)

// Read reads and checks a bundle.
func Read(ctx context.Context, name string, r io.Reader) (*Bundle, error) {
	files, err := unpack(ctx, r)
	b := &Bundle{Name: name}
	if err == nil {
		err = b.decode(files)
	}
	if _, advised := errors.AsType[*errs.Error](err); advised || ctx.Err() != nil {
		return nil, fmt.Errorf("the bundle %s %w", name, cmp.Or(ctx.Err(), err))
	} else if err != nil {
		return nil, damaged(name, err)
	}
	return b, nil
}

// damaged is the error for a bundle that is not as it was written.
func damaged(name string, why error) error {
	return errs.New("the bundle %s is damaged: %w", name, why).
		Because("Nothing in it can be relied on. Copy it again, or make a new one on the node.")
}

func tooLarge(format string, args ...any) error {
	return errs.New("is refused: "+format, args...).Because("etcd-rescue writes no bundle of that size.")
}

func unpack(ctx context.Context, r io.Reader) (map[string][]byte, error) {
	// The outer limit also holds for what unpacks to nothing, and the inner one for tar's own headers.
	const slack = 4 << 20
	plain, err := bundlefile.Gunzip(io.LimitReader(r, maxUnpacked+slack))
	if err != nil {
		return nil, err
	}
	plain = io.LimitReader(plain, maxUnpacked+slack)
	files, archive := map[string][]byte{}, tar.NewReader(plain)
	var total int64
	for entries := 1; ctx.Err() == nil; entries++ {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, plain) // gzip's checksum comes after the tar's end
			return files, err
		} else if err != nil {
			return nil, cutShort(err)
		}
		name, ours := bundlefile.InFolder(h.Name)
		name = strings.TrimSuffix(name, "/")
		total += min(h.Size, maxFile+1)
		switch {
		case entries > maxEntries:
			return nil, tooLarge("it has more than %d entries", maxEntries)
		case h.Size > maxFile:
			return nil, tooLarge("its entry %.80q is larger than %s", h.Name, prose.Size(maxFile))
		case total > maxUnpacked:
			return nil, tooLarge("it unpacks to more than %s", prose.Size(maxUnpacked))
		case !ours || h.Typeflag != tar.TypeReg:
			continue
		case files[name] != nil:
			return nil, fmt.Errorf("it holds %.80q twice", name)
		}
		if files[name], err = io.ReadAll(archive); err != nil {
			return nil, cutShort(err)
		}
	}
	return nil, ctx.Err()
}

func cutShort(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("it is cut short")
	}
	return err
}

// decoder hands out the files that the manifest vouches for.
type decoder struct {
	files  map[string][]byte
	values int
}

func decodeFile[T any](d *decoder, name string, into *T) error {
	content, ok := d.files[name]
	if !ok {
		return fmt.Errorf("it lacks %s", name)
	}
	d.values += bytes.Count(content, []byte(","))
	if d.values > maxValues {
		return tooLarge("its JSON has more than %d items", maxValues)
	}
	if err := json.Unmarshal(content, into); err != nil {
		return fmt.Errorf("%s does not decode: %w", name, err)
	}
	return nil
}

func (b *Bundle) decode(files map[string][]byte) error {
	d := &decoder{files: files}
	// The number comes first, since another format may differ in all the rest.
	var version struct{ Format int }
	if err := decodeFile(d, bundlefile.ManifestName, &version); err != nil {
		return err
	}
	if version.Format > Format {
		return errs.New("has format %d, and this release reads up to format %d", version.Format, Format).Because("Use a newer etcd-rescue.")
	}
	if err := decodeFile(d, bundlefile.ManifestName, &b.Manifest); err != nil {
		return err
	}
	if b.Manifest.Format < 1 || len(b.Manifest.Sources) == 0 {
		return errors.New("its manifest gives no format or no source")
	}
	if given := &b.Manifest.Given; given.Logs == nil {
		for _, fatal := range given.Fatal {
			given.Logs = append(given.Logs, diagnose.Log{File: fatal.File, Fatal: fatal.Line})
		}
	}
	d.files = map[string][]byte{}
	for _, f := range b.Manifest.Files {
		content, ok := files[f.Name]
		if delete(files, f.Name); !ok {
			return fmt.Errorf("it lacks %.80q, which its manifest lists", f.Name)
		} else if fmt.Sprintf("%x", sha256.Sum256(content)) != f.SHA256 {
			return fmt.Errorf("the checksum of %.80q is not the one in its manifest", f.Name)
		}
		d.files[f.Name] = content
	}
	for i, name := range b.Manifest.Sources {
		m := Member{WAL: d.files[bundlefile.MemberFile(i, walName)]}
		if err := decodeFile(d, bundlefile.MemberFile(i, bundlefile.FactsName), &m.Facts); err != nil {
			return err
		}
		if err := decodeFile(d, bundlefile.MemberFile(i, outlineName), &m.Outline); err != nil {
			return err
		}
		if m.Facts == nil || m.Facts.Name != name || slices.Index(b.Manifest.Sources, name) != i {
			return fmt.Errorf("%s is not about the source that the manifest names", bundlefile.MemberFile(i, bundlefile.FactsName))
		}
		if err := check(m.Facts); err != nil {
			return fmt.Errorf("%s: %w", bundlefile.MemberFile(i, bundlefile.FactsName), err)
		}
		b.Members = append(b.Members, m)
	}
	if err := decodeFile(d, jointName, &b.Joint); err != nil {
		return err
	}
	return b.checkVerdicts()
}
