package source

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// unwrap returns the files in one archive. A compressed file that is no tar counts as an archive of one.
func (u *unpacker) unwrap(f *watched, kind format, add func(int64)) ([]*File, error) {
	u.source.Wrappers = append(u.source.Wrappers, string(kind))
	r := progress.Reader(io.NewSectionReader(f, 0, f.Size), add)
	switch kind {
	case zipFormat:
		return u.unzip(f)
	case gzipFormat:
		z, err := gzip.NewReader(r)
		if err != nil {
			return nil, u.source.notASource("its gzip header is damaged: %v", err)
		}
		r = z
	case zstdFormat:
		z, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		defer z.Close()
		r = z
	default:
		return u.untar(r)
	}
	buffered := bufio.NewReaderSize(r, sniffSize)
	head, err := buffered.Peek(512)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, u.source.notASource("it needs a zstd window of more than %s; unpack it first, with zstd -d --long=31", prose.Size(maxWindow))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, u.source.notASource("its %s stream is damaged: %v", kind, err)
	}
	if sniff(head) == tarFormat {
		u.source.Wrappers = append(u.source.Wrappers, string(tarFormat))
		return u.untar(buffered)
	}
	return u.keep(nil, fileio.Stat{Name: f.Name, Mode: f.Mode, ModTime: f.ModTime}, buffered, true)
}

func (u *unpacker) untar(r io.Reader) (files []*File, err error) {
	const trailer = 1024
	var at, end int64
	archive := tar.NewReader(progress.Reader(r, func(n int64) { at += n }))
	for u.source.Cut == "" {
		h, err := archive.Next()
		// Go takes a tar that stops between two entries for a whole one.
		if errors.Is(err, io.EOF) && at-end < trailer {
			err = io.ErrUnexpectedEOF
		} else if errors.Is(err, io.EOF) {
			// A compressor's checksum comes after the tar's end.
			if _, err = io.Copy(io.Discard, io.LimitReader(r, 1<<20)); err == nil {
				break
			}
		}
		if err != nil {
			u.source.Cut = "the archive is cut short or damaged: " + err.Error()
			break
		}
		if end = at; h.Typeflag == tar.TypeReg && h.PAXRecords["GNU.sparse.major"]+h.PAXRecords["GNU.sparse.size"] == "" {
			end += h.Size
		}
		stat := fileio.Stat{Name: h.Name, Size: h.Size, Mode: h.FileInfo().Mode(), UID: h.Uid, GID: h.Gid, ModTime: h.ModTime}
		var content io.Reader = archive
		if h.Typeflag == tar.TypeLink || h.Typeflag == tar.TypeSymlink {
			first := slices.IndexFunc(files, func(f *File) bool { return entryName(f.Name) == entryName(h.Linkname) })
			if stat.Mode = fs.ModeSymlink; first >= 0 && h.Typeflag == tar.TypeLink {
				stat.Mode, content = files[first].Mode, io.NewSectionReader(files[first].handle, 0, files[first].Size)
			}
		}
		u.noteLink(stat)
		if files, err = u.keep(files, stat, content, false); err != nil {
			return files, err
		}
		end = max(end, at)
	}
	return files, nil
}

func (u *unpacker) unzip(f *watched) (files []*File, err error) {
	f.limit = f.read + maxZipIndex // Go holds the whole index in memory
	archive, err := zip.NewReader(f, f.Size)
	switch f.limit = 0; {
	case errors.Is(err, errLimit):
		return nil, u.source.notASource("its list of entries is larger than %s", prose.Size(maxZipIndex))
	case err != nil && !errors.Is(err, zip.ErrInsecurePath): // no name is ever used as a path
		return nil, u.source.notASource("it is a zip that is cut short or damaged: %v", err)
	}
	for _, entry := range archive.File {
		if entry.Flags&1 != 0 {
			return files, u.source.notASource("it is a zip with a password; unpack it first")
		}
		r, err := entry.Open()
		if err != nil {
			return files, u.source.notASource("its entry %q cannot be read: %v", entry.Name, err)
		}
		// PowerShell writes backslashes.
		stat := fileio.Stat{Name: strings.ReplaceAll(entry.Name, `\`, "/"), Size: int64(min(entry.UncompressedSize64, 1<<62)), Mode: entry.Mode(), ModTime: entry.Modified}
		u.noteLink(stat)
		files, err = u.keep(files, stat, r, false)
		r.Close()
		if err != nil {
			return files, err
		}
	}
	return files, nil
}
