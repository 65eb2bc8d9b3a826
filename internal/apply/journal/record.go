package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// reserve is the blank space after a record, in which amend finds room for the rest of a job's life.
const reserve = 512

func (j *Job) saveIn(home string) error {
	data, err := json.MarshalIndent(j.Record, "", "  ")
	if err != nil {
		return err
	}
	path := filepath.Join(home, jobfile.RecordName)
	// The syncs keep a power cut from leaving an empty journal, or an old one beside newer files.
	err = steps(
		func() error { return writeSmall(path+".tmp", fmt.Appendf(data, "%*s", reserve, "\n")) },
		func() error { return rename(path+".tmp", path) },
	)
	if diskFull := errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT); !diskFull || !exists(path) {
		return err
	}
	_ = os.Remove(path + ".tmp") // it may not have been made
	return amend(path, data)
}

// amend changes a record where it lies, which takes no new block and no new inode.
//
// A reader stops at the record's closing brace, and of two equal keys takes the later. So the fields that change are
// written after the brace, with one of their own, and count from the moment that the old brace becomes a space. That
// is one byte, which neither a kill nor a power cut can tear.
func amend(path string, record []byte) error {
	f, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	content, err := io.ReadAll(f)
	if err != nil {
		return err
	}
	var was, now map[string]json.RawMessage
	old := json.NewDecoder(bytes.NewReader(content))
	if err := errors.Join(old.Decode(&was), json.Unmarshal(record, &now)); err != nil {
		return err
	}
	changes, end := changedFields(was, now), old.InputOffset()
	if changes == nil {
		return f.Sync() // a killed run may have got as far as this
	}
	write := func(data []byte, at int64) func() error {
		return func() error {
			return failpoint.Do("amend", path, func() error {
				_, err := f.WriteAt(data, at)
				return errors.Join(err, f.Sync())
			})
		}
	}
	// The blanks cover what a killed run has left.
	tail := fmt.Appendf(changes, "}%*s", max(len(content)-int(end)-len(changes)-1, 1), "\n")
	return steps(write(tail, end), write([]byte(" "), end-1))
}

// changedFields continues a JSON object with the fields that make was into now, or is nil if there are none.
func changedFields(was, now map[string]json.RawMessage) (fields []byte) {
	for name, value := range was {
		if now[name] == nil { // a record leaves out what has been cleared
			now[name] = []byte(zeroLike(value))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if !bytes.Equal(was[name], now[name]) {
			fields = fmt.Appendf(fields, ",%q:%s", name, now[name])
		}
	}
	return fields
}

// zeroLike is the JSON that clears a field of this value's type.
func zeroLike(value json.RawMessage) string {
	switch value[0] {
	case 't', 'f':
		return "false"
	case '"':
		return `""`
	case '[', '{', 'n':
		return "null"
	}
	return "0"
}
