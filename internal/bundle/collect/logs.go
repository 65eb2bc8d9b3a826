package collect

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bundlefile"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// The tail of a log is as much as both limits allow.
const (
	tailLines = 5000
	tailBytes = 4 << 20
)

// tail keeps the end of what is written to it.
type tail struct{ data []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	if len(t.data) > 2*tailBytes {
		t.data = bytes.Clone(t.data[len(t.data)-tailBytes:])
	}
	return len(p), nil
}

func (t *tail) String() string {
	lines := slices.Collect(strings.Lines(string(t.data[max(0, len(t.data)-tailBytes):])))
	return strings.Join(lines[max(0, len(lines)-tailLines):], "")
}

func (c *Collection) readLogs(paths []string) error {
	for _, path := range paths {
		if err := c.readLog(path); err != nil {
			return errs.New("--log %s: %w", path, err)
		}
	}
	return nil
}

// readLog reads a file once, since it may be a pipe.
func (c *Collection) readLog(path string) error {
	f, err := fileio.OpenQuietly(path)
	if err != nil {
		return err
	}
	defer f.Close()
	plain, err := bundlefile.Gunzip(f)
	if err != nil {
		return err
	}
	var end tail
	log, err := diagnose.ReadLog(path, io.TeeReader(textfile.Decode(plain), &end))
	c.logs = append(c.logs, bundle.Log{Origin: path, Lines: end.String()})
	c.Given.Logs = append(c.Given.Logs, log)
	return err
}

// findLog returns the end of a node's etcd log, from Docker's or the kubelet's files or the journal, or nothing.
func findLog(ctx context.Context, node *distro.Node, root string) bundle.Log {
	var log bundle.Log
	switch d := node.Docker; {
	case d != nil && d.Journald && node.Live:
		return journalOf(ctx, d.Name, "CONTAINER_ID_FULL="+d.ID)
	case d != nil && d.Log != "":
		log = endOf(d.Log+".1", d.Log) // it may have just been rotated
	case d == nil && (node.Etcd.Unit == "" || node.Distro == distro.RKE2):
		log = endOf(podLogs(root)...)
	}
	if log.Origin != "" || node.Etcd.Unit == "" || !node.Live {
		return log
	}
	return journalOf(ctx, node.Etcd.Unit, "--unit="+node.Etcd.Unit)
}

// endOf reads files that make one log, oldest first.
func endOf(files ...string) bundle.Log {
	var end tail
	for _, path := range files {
		if f, err := fileio.OpenQuietly(path); err == nil {
			_, _ = f.Seek(-tailBytes, io.SeekEnd) // a shorter file is read from its start
			_, _ = io.CopyN(&end, f, tailBytes)   // what could be read is of use
			f.Close()
		}
	}
	if len(end.data) == 0 {
		return bundle.Log{}
	}
	return bundle.Log{Origin: files[len(files)-1], Lines: end.String()}
}

func journalOf(ctx context.Context, name, match string) bundle.Log {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	var end tail
	journal := exec.CommandContext(ctx, "journalctl", match, fmt.Sprint("--lines=", tailLines), "--output=cat", "--no-pager", "--quiet")
	journal.Stdout, journal.WaitDelay = &end, time.Second
	_ = journal.Run() // what could be read is of use
	if len(end.data) == 0 {
		return bundle.Log{}
	}
	return bundle.Log{Origin: "journal/" + name, Lines: end.String()}
}

type logRequest struct {
	Node *distro.Node
	Root string
}

var logOp = remote.Define("log", func(ctx context.Context, _ *remote.Session, r logRequest) (diagnose.Log, error) {
	found := findLog(ctx, r.Node, r.Root)
	log, _ := diagnose.ReadLog(found.Origin, strings.NewReader(found.Lines)) // one that is not found says nothing
	return log, nil
})

// podLog is findLog for a member of a StatefulSet, whose log only the API server gives.
func podLog(ctx context.Context, site *session.Site) bundle.Log {
	if lines := site.Pod.Log(ctx, tailLines); lines != "" {
		return bundle.Log{Origin: site.Name, Lines: lines}
	}
	return bundle.Log{}
}

func readOwnLog(ctx context.Context, site *session.Site, node *distro.Node) (diagnose.Log, error) {
	if site.Pod == nil {
		return logOp.Call(ctx, site.Host, logRequest{node, site.Root})
	}
	return diagnose.ReadLog("the log of "+site.Name, strings.NewReader(podLog(ctx, site).Lines))
}

// LogsInTrouble reads the log of each member that is set to run and does not serve, or whose container has ended. It
// returns those that show a cause.
func LogsInTrouble(ctx context.Context, sites []*session.Site, members []*facts.Source) (logs []diagnose.Log) {
	for i, m := range members {
		// A container with no restart policy dies once. After a job, that is the death of the old files.
		ended := m.Holder == nil && !m.Supervised() && m.Node.Container() != nil && len(m.Jobs) == 0
		if dying := m.Holder == nil && m.Supervised(); !ended && (m.Node == nil || !m.Node.Live || !dying && !m.Live.Stuck()) {
			continue
		}
		log, err := readOwnLog(ctx, sites[i], m.Node)
		if m.Holder != nil { // an earlier run's death says nothing of this one
			log.Fatal = ""
		}
		if ended {
			log.Symptoms = nil
		}
		if err == nil && (log.Fatal != "" && !log.ServedSince || log.Symptoms != nil) {
			log.Member = cmp.Or(log.Member, m.ID())
			logs = append(logs, log)
		}
	}
	return logs
}

// podLogs lists the logs of the etcd pod's last few runs, oldest first. A crash loop leaves a short one for each.
func podLogs(root string) []string {
	const runs = 3
	paths, _ := filepath.Glob(filepath.Join("/", remote.Absolute(root), "var/log/pods/*_etcd-*/etcd/*.log")) // only a bad pattern fails
	modified := map[string]time.Time{}
	paths = slices.DeleteFunc(paths, func(path string) bool {
		info, err := os.Stat(path)
		pod := filepath.Base(filepath.Dir(filepath.Dir(path)))
		if err != nil || !info.Mode().IsRegular() || !strings.HasPrefix(pod, "kube-system_") && !strings.HasPrefix(pod, "openshift-etcd_") {
			return true
		}
		modified[path] = info.ModTime()
		return false
	})
	slices.SortStableFunc(paths, func(a, b string) int { return modified[a].Compare(modified[b]) })
	return paths[max(0, len(paths)-runs):]
}
