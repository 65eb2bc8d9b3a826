// Package textfile reads files that people type, and names the mistakes that editors and downloads leave in them.
package textfile

import (
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// MaxSize bounds every file that people write by hand.
const MaxSize = 4 << 20

// Read reads a hand-written file as UTF-8, without its byte order mark and with Unix line ends.
func Read(path string) (string, error) { return read(path, MaxSize, 0) }

// ReadUpTo is Read with another limit.
func ReadUpTo(path string, limit int64) (string, error) { return read(path, limit, 0) }

// ReadPipe is Read for a file that may also be a pipe, as secrets often are. It does not wait for a writer.
func ReadPipe(path string) (string, error) { return read(path, MaxSize, fs.ModeNamedPipe) }

func read(path string, limit int64, allowed fs.FileMode) (string, error) {
	file, err := fileio.OpenQuietly(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if info.Mode().Type()&^allowed != 0 {
		return "", fmt.Errorf("%s is a folder, pipe or device, not a regular file", path)
	}
	var data []byte
	if info.Size() <= limit {
		data, err = io.ReadAll(io.LimitReader(Decode(file), limit+1))
	}
	switch {
	case max(info.Size(), int64(len(data))) > limit:
		return "", fmt.Errorf("%s is larger than the limit of %s", path, prose.Size(limit))
	case err == nil && len(data) == 0 && !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is a pipe into which nothing was written", path)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), err
}
