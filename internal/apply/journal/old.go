package journal

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// These are the earlier forms of what jobfile and Journal offer. They go once their callers have switched.
type (
	Record = jobfile.Record
	Target = jobfile.Target
	Phase  = jobfile.Phase
)

const (
	Begun       = jobfile.Begun
	Fencing     = jobfile.Fencing
	Fenced      = jobfile.Fenced
	Installing  = jobfile.Installing
	Done        = jobfile.Done
	Withdrawing = jobfile.Withdrawing
	Returning   = jobfile.Returning
	Undone      = jobfile.Undone
)

func At(path string) Target                                { return Target{Dir: path, Kine: source.IsKine(path)} }
func List(dir string) ([]*jobfile.Job, error)              { return jobfile.List(dir) }
func Load(dir string, number int) (*Job, error)            { return of(dir).Load(number) }
func Lock(ctx context.Context, dir string) (func(), error) { return of(dir).Lock(ctx) }
func Begin(dir string, r Record) (*Job, error)             { return of(dir).Begin(r) }
func Sweep(dir string) error                               { return of(dir).Sweep() }

func of(dir string) Journal {
	return Journal{At(dir), func(ctx context.Context, member, wal string) (string, error) {
		s, err := source.OpenMember(member, wal)
		if err != nil {
			return "", err
		}
		defer s.Close()
		return s.Fingerprint(ctx)
	}}
}
