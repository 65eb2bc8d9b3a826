package distro

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// MaxConfigSize bounds every file that people write by hand.
const MaxConfigSize = 4 << 20

// ReadText reads a hand-written file as UTF-8, without its byte order mark and with Unix line ends.
func ReadText(path string) (string, error) { return readText(path, 0) }

// ReadPipe is ReadText for a file that may also be a pipe, as secrets often are. It does not wait for a writer.
func ReadPipe(path string) (string, error) { return readText(path, fs.ModeNamedPipe) }

func readText(path string, allowed fs.FileMode) (string, error) {
	file, err := source.OpenQuietly(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Mode().Type()&^allowed != 0 {
		return "", cmp.Or(err, fmt.Errorf("%s is a folder, pipe or device, not a regular file", path))
	}
	data, err := io.ReadAll(io.LimitReader(text.Decode(file), MaxConfigSize+1))
	switch {
	case len(data) > MaxConfigSize:
		return "", fmt.Errorf("%s is larger than %d bytes", path, MaxConfigSize)
	case err == nil && len(data) == 0 && !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is a pipe into which nothing was written", path)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), err
}
