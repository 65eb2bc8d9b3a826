package statefulset

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// A helper pod serves one connection, and ends with it. So even a command that is killed leaves no pod on a volume. The
// agent says how far it is by two empty files, whose names are the pod's mark with these endings.
const (
	begun = ".begun"
	ended = ".ended"
	// unclaimed is how long a helper pod waits for its agent.
	unclaimed = 5 * time.Minute
)

// manner is what a helper pod's image has to run.
type manner int

const (
	// withShell has the agent copied in, as over SSH.
	withShell manner = iota
	// withAgent is etcd-rescue's own image.
	withAgent
)

const installedAgent = "/etcd-rescue"

// idle is a helper pod's command.
func (how manner) idle(mark string) []string {
	if how == withAgent {
		return []string{installedAgent, remote.AgentCommand, "--idle", mark}
	}
	const script = `trap exit TERM; n=0; until test -e %[1]s%[2]s; do test -e %[1]s%[3]s || test $n -lt %[4]d || exit; sleep 1; n=$((n+1)); done`
	return inShell(fmt.Sprintf(script, mark, ended, begun, int(unclaimed.Seconds())))
}

// serve is the command that runs the agent there.
func (how manner) serve(mark, bootstrap string) []string {
	if how == withAgent {
		return []string{installedAgent, remote.AgentCommand, "--mark", mark}
	}
	return inShell(fmt.Sprintf("touch %[1]s%[2]s 2>/dev/null; ( %[4]s ); touch %[1]s%[3]s 2>/dev/null", mark, begun, ended, bootstrap))
}

// Idle is a helper pod's command where there is no shell.
func Idle(ctx context.Context, mark string) {
	exists := func(ending string) bool { _, err := os.Stat(mark + ending); return err == nil }
	for limit := time.Now().Add(unclaimed); ctx.Err() == nil && !exists(ended) && (exists(begun) || time.Now().Before(limit)); {
		time.Sleep(200 * time.Millisecond)
	}
}

// Occupy keeps the helper pod of a mark running, until what it returns is called.
func Occupy(mark string) (leave func()) {
	_ = os.WriteFile(mark+begun, nil, 0o600) // without these, the pod ends by the clock
	return func() { _ = os.WriteFile(mark+ended, nil, 0o600) }
}
