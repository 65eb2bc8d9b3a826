package source

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// brokenLink is the error for a link that leads nowhere, or nil. Its files are not lost, only out of reach.
func brokenLink(path string) error {
	target, _ := os.Readlink(filepath.Clean(path)) // what is no link has none
	if _, err := os.Stat(path); target != "" && err != nil {
		return errs.New("%s is a link to %s, which is not there", path, target).
			Because("If that is on another disk, mount it. If it is gone for good, remove the link.")
	}
	return nil
}

var scpAddress = regexp.MustCompile(`^[\w.@-]+:/[^/]`)

// absent is the error for a name that is no file, with what it may have been meant as.
func absent(name string) error {
	failure := errs.New("%s does not exist", name)
	switch {
	case name == "-":
		failure.Because("A source cannot be read from standard input. Save it to a file first.")
	case strings.Contains(name, "://"):
		failure.Because("This tool reads files, and the only addresses that it takes are ssh://, k8s:// and s3://. Download a backup first, or save one from a running etcd with `etcdctl snapshot save`.")
	case scpAddress.MatchString(name):
		failure.Because("A path on another host is written ssh://HOST/PATH.").
			Try(shell.Rescue("diagnose", scheme.SSH+strings.Replace(name, ":", "", 1)))
	}
	return failure
}
