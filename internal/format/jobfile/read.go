package jobfile

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

const maxRecordSize = 4 << 20

// List reads the jobs of a data dir or of kine's database, oldest first.
func List(dir string) ([]*Job, error) {
	// A database that has jobs has this folder, so its contents need not be read to tell what it is.
	return Target{Dir: dir, Kine: fileio.IsDir(dir + KineSuffix)}.Jobs()
}

// Jobs reads the target's jobs, oldest first.
func (t Target) Jobs() ([]*Job, error) {
	names, err := fileio.Names(t.JobsFolder())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	var jobs []*Job
	for _, name := range names {
		number, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		j, err := t.Job(number)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, j)
	}
	return jobs, err
}

// Job reads one of the target's jobs.
func (t Target) Job(number int) (*Job, error) {
	j := &Job{Record{Number: number}, t}
	path := filepath.Join(j.Home(), RecordName)
	f, err := fileio.OpenQuietly(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	err = json.NewDecoder(io.LimitReader(f, maxRecordSize)).Decode(&j.Record)
	if err == nil {
		err = j.check()
	}
	switch {
	case j.Format > Format:
		return nil, errs.New("the journal %s is of format %d, from a later release of etcd-rescue", path, j.Format)
	case err != nil:
		return nil, errs.New("the journal %s does not decode: %w", path, err).
			Because("The folders beside it are whole: old is the original if it is a folder, and new is the replacement.")
	}
	j.Number = number
	return j, nil
}
