package source

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/format/bitnamifile"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// isVolume reports whether a folder is no data dir itself, and keeps one in data/ as Bitnami's volume does.
func isVolume(dir string) bool {
	hasMember := func(dir string) bool {
		_, err := os.Lstat(filepath.Join(dir, "member"))
		return err == nil
	}
	if !fileio.IsDir(dir) || hasMember(dir) || isMember(dir) || (jobfile.Target{Dir: dir}).HasJobs() {
		return false
	}
	data := bitnamifile.DataDir(dir)
	if bitnamifile.Read(data).Any() || bitnamifile.IsMountPath(dir) || fileio.IsDir(jobfile.Target{Dir: data, Beside: true}.JobsFolder()) {
		return true
	}
	emptied := fileio.IsDir(data) && !slices.ContainsFunc(bitnamifile.Contents(data), func(name string) bool { return name != "fixtures" })
	return bitnamifile.HoldsOnlyData(dir) && (hasMember(data) || emptied)
}
