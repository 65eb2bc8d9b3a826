// Package drill rehearses a rescue on a real cluster of embedded etcd servers.
package drill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
)

// Options tunes a drill.
type Options struct {
	// Keep is a new folder in which to leave the broken data dirs.
	Keep    string
	Scratch scratch.Dir
	// Out takes the story.
	Out io.Writer
	// Tool runs this program, and returns its exit code.
	Tool func(args ...string) int
}

// Result is what a drill proved.
type Result struct {
	SchemaVersion int     `json:"schema_version"`
	Members       int     `json:"members"`
	Requests      int     `json:"requests"`
	Keys          int     `json:"keys"`
	Seconds       float64 `json:"seconds"`
	Kept          string  `json:"kept_in,omitempty"`
}

const (
	requestsBefore = 300
	requestsAfter  = 900
	timeLimit      = 2 * time.Minute
)

type drill struct {
	Options
	cluster cluster
	ledger  *workload.Ledger
}

// Run breaks a cluster, rescues it with the tool's own commands, and checks every acknowledged key on every member.
func Run(ctx context.Context, opts Options) (*Result, error) {
	if names, err := os.ReadDir(opts.Keep); len(names) > 0 {
		return nil, errs.Refusef(errs.OutputExists, "--keep %s is not empty", opts.Keep)
	} else if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, errs.Usagef("--keep takes a new or empty folder: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	started := time.Now()
	d := &drill{Options: opts, ledger: workload.New(uint64(started.UnixNano()))}
	if err := opts.Scratch.Need(1 << 30); err != nil { // each member sets aside two WAL segments, and is then restored
		return nil, err
	}
	err := opts.Scratch.Folder(func(dir string) (err error) {
		if d.cluster, err = newCluster(ctx, dir); err != nil {
			return err
		}
		defer d.cluster.stop()
		for _, act := range []func(context.Context) error{d.breakCluster, d.showDeath, d.rescue, d.prove} {
			if err := act(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("the drill failed: %w", err)
	}
	result := &Result{
		jsonout.SchemaVersion, len(d.cluster), requestsBefore + requestsAfter, len(d.ledger.Keys), time.Since(started).Seconds(), opts.Keep,
	}
	d.sayf("Passed in %.1f s: all %d acknowledged keys are on all %d members, with their values and revisions, "+
		"and the cluster takes writes.", result.Seconds, result.Keys, result.Members)
	if opts.Keep != "" {
		d.sayf("The broken dirs are yours to practise on:\n  %s", shell.Rescue(append([]string{"diagnose"}, d.dirsIn(opts.Keep)...)...))
	}
	return result, nil
}

func (d *drill) sayf(format string, args ...any) { fmt.Fprintf(d.Out, "\n==> "+format+"\n", args...) }

func (d *drill) dirsIn(parent string) []string {
	return xslices.Map(d.cluster, func(m *member) string { return filepath.Join(parent, m.name) })
}

// breakCluster gives each member an older copy of its db, as a disk that lost its write-back cache would.
func (d *drill) breakCluster(ctx context.Context) error {
	d.sayf("Starting three etcd members on loopback, and sending %d requests.", requestsBefore+requestsAfter)
	old := map[string][]byte{}
	for _, requests := range []int{requestsBefore, requestsAfter} {
		if err := d.cluster.start(ctx); err != nil {
			return err
		}
		if err := d.ledger.Run(ctx, d.cluster[0].client, requests); err != nil {
			return err
		}
		d.cluster.stop()
		for _, m := range d.cluster {
			var err error
			if path := filepath.Join(m.dir, "member", "snap", "db"); old[path] == nil {
				old[path], err = os.ReadFile(path)
			} else {
				err = os.WriteFile(path, old[path], 0o600)
			}
			if err != nil {
				return err
			}
		}
	}
	d.sayf("Broken: every member's db has gone back %d requests. Only the WALs hold those.", requestsAfter)
	if d.Keep == "" {
		return nil
	}
	return os.CopyFS(d.Keep, os.DirFS(filepath.Dir(d.cluster[0].dir)))
}

// showDeath starts etcd on a copy, since a failed start leaves the db locked by this process.
func (d *drill) showDeath(context.Context) error {
	victim := *d.cluster[0]
	victim.dir += "-copy"
	if err := os.CopyFS(victim.dir, os.DirFS(d.cluster[0].dir)); err != nil {
		return err
	}
	victim.peer = loopback(0) // a failed start may keep its port too
	err := cluster{&victim}.launch(&victim)
	if err == nil {
		cluster{&victim}.stop()
		return errors.New("etcd started on a dir that should be broken")
	}
	d.sayf("Real etcd now dies with: %v", errors.Unwrap(err))
	return nil
}

func (d *drill) rescue(context.Context) error {
	dirs := d.dirsIn(filepath.Dir(d.cluster[0].dir))
	for _, step := range []struct {
		args []string
		exit int
	}{{append([]string{"diagnose"}, dirs...), 3}, {append(append([]string{"restore"}, dirs...), "--apply"), 0}} {
		d.sayf("%s\n", shell.Rescue(step.args...))
		if exit := d.Tool(append(step.args, "--scratch-dir", d.Scratch.Path())...); exit != step.exit {
			return fmt.Errorf("%s exited with %d, not %d", step.args[0], exit, step.exit)
		}
	}
	return nil
}

func (d *drill) prove(ctx context.Context) error {
	d.sayf("Starting real etcd on the result, and reading every key from every member.")
	if err := d.cluster.start(ctx); err != nil {
		return err
	}
	for _, m := range d.cluster {
		served, err := workload.Read(ctx, m.client)
		if err != nil {
			return err
		}
		if wrong := d.ledger.Keys.Diff(served); len(wrong) > 0 {
			return fmt.Errorf("%s serves %s wrongly: %s", m.name, prose.Count(len(wrong), "key"), prose.List(wrong, 5))
		}
	}
	_, err := d.cluster[0].client.Put(ctx, "/drill/written", "after the rescue")
	return err
}
