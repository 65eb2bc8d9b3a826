package jobfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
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
func (t Target) Jobs() (jobs []*Job, _ error) {
	for _, place := range t.Locations() {
		found, err := place.jobsHere()
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, found...)
	}
	slices.SortStableFunc(jobs, func(a, b *Job) int { return cmp.Compare(a.Number, b.Number) })
	for i := 1; i < len(jobs); i++ {
		if jobs[i-1].Number == jobs[i].Number {
			return nil, errs.New("%s and %s are two jobs of one data dir under the same number", jobs[i-1].Home(), jobs[i].Home()).
				Because("Rename the folder of the one that started later to the next free number.")
		}
	}
	return jobs, nil
}

func (t Target) jobsHere() ([]*Job, error) {
	names, err := fileio.Names(t.JobsFolder())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG) {
		return nil, nil
	}
	var jobs []*Job
	for _, name := range names {
		number, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		j, err := t.jobHere(number)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, j)
	}
	return jobs, err
}

// Job reads one of the target's jobs.
func (t Target) Job(number int) (*Job, error) {
	var j *Job
	for _, place := range t.Locations() {
		if j = (&Job{Record{Number: number}, place}); fileio.IsDir(j.Home()) {
			break
		}
	}
	return j.jobHere(number)
}

func (t Target) jobHere(number int) (*Job, error) {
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
