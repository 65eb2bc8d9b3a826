package session

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/format/bundlefile"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// splitMember takes BUNDLE#MEMBER apart. The names of both may hold a # themselves.
func splitMember(path string) (file, member string) {
	for at, c := range path + "#" {
		if c != '#' {
			continue
		}
		if info, err := os.Stat(path[:at]); err == nil && info.Mode().IsRegular() {
			file, member = path[:at], strings.TrimPrefix(path[at:], "#")
		}
	}
	return file, member
}

var isBundleOp = remote.Define("is-bundle", func(_ context.Context, _ *remote.Session, path string) (bool, error) {
	if bundlefile.IsUnpacked(path) {
		return false, errs.New("%s is an unpacked support bundle", path).
			Because("Give the .tar.gz that it came from, or pack the folder again with tar.")
	}
	file, _ := splitMember(path)
	f, err := fileio.OpenQuietly(file)
	if err != nil {
		return false, nil // opening it as a source says what is wrong
	}
	defer f.Close()
	return bundlefile.Recognise(f), nil
})

var sendBundleOp = remote.Define("send-bundle", func(_ context.Context, s *remote.Session, path string) (member string, err error) {
	file, member := splitMember(path)
	f, err := fileio.OpenQuietly(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	_, err = io.Copy(s.Out, f)
	return member, err
})

// ReadBundle gives read the bytes of the bundle at a site. member is what the site's name has after a #.
func (site *Site) ReadBundle(ctx context.Context, read func(io.Reader) error) (member string, err error) {
	r, w := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		var err error
		member, err = sendBundleOp.Stream(ctx, site.Host, site.Path, nil, w)
		w.CloseWithError(err)
		sent <- err
	}()
	err = read(r)
	r.CloseWithError(errStopped)
	if sendErr := <-sent; sendErr != nil && !errors.Is(sendErr, errStopped) && err == nil {
		err = sendErr
	}
	return member, err
}

// LacksData is the error for a bundle that is given to a command that needs keys or values, or that writes.
func (site *Site) LacksData() error {
	return errs.New("%s is a support bundle, which holds no keys or values and cannot stand in for a member or a backup", site.Name).
		Because("diagnose, inspect and compare read a bundle. Run any other command on the node, with the data dir or backup itself.").
		Try(shell.Rescue("diagnose", site.Name))
}
