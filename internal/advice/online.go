package advice

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
)

// Etcdctl is a whole etcdctl command, for the host of a member. It goes to the endpoints, or else to that member, which
// must then have been asked how it is.
func Etcdctl(via *facts.Source, endpoints []string, args ...string) shell.Command {
	live := cmp.Or(via.Live, &health.Status{})
	door := live.Door
	if door.URL == "" && via.Node != nil {
		door.TLS = via.Node.TLS
	}
	if len(endpoints) > 0 {
		door.URL = strings.Join(endpoints, ",")
	} else if u, err := url.Parse(door.URL); err == nil && door.ServerName != "" { // etcdctl cannot be told the name apart
		u.Host = net.JoinHostPort(door.ServerName, u.Port())
		door.URL = u.String()
	}
	if hasOwnEtcdctl(via) {
		door.TLS = via.Node.Docker.TLS
	}
	words := []string{"--endpoints=" + door.URL}
	for _, file := range [][2]string{{"--cacert=", door.TLS.CA}, {"--cert=", door.TLS.Cert}, {"--key=", door.TLS.Key}} {
		if door.Secure() && file[1] != "" {
			words = append(words, file[0]+file[1])
		}
	}
	words = append(words, args...)
	var variables []string
	if via.Version.Known() && !via.Version.AtLeast(4, 0) {
		variables = []string{"ETCDCTL_API=3"}
	}
	if hasOwnEtcdctl(via) {
		return On(via.Name, etcdctlInContainer(via, variables, words))[0]
	}
	words = append([]string{cmp.Or(live.Etcdctl, "etcdctl")}, words...)
	if variables != nil {
		words = slices.Concat([]string{"env"}, variables, words)
	}
	if door.Network != 0 {
		words = append([]string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", door.Network)}, words...)
	}
	return On(via.Name, shell.Run(words...))[0]
}

// ClientURLs lists one for each voter.
func ClientURLs(members []etcd.Member) (urls []string) {
	for _, m := range members {
		if !m.Learner && len(m.ClientURLs) > 0 {
			urls = append(urls, m.ClientURLs[0])
		}
	}
	return urls
}

// Disarm clears the alarms through a cluster that serves. With no members, it says only that an alarm must be cleared,
// and leaves the rest to whoever chooses the cluster's way out.
type Disarm struct {
	// Serving are the voters that were asked how they are, and Others the voters that were not.
	Serving []*facts.Source
	Others  []etcd.Member
	// FreeSpace compacts and defragments first, or NOSPACE would come back at the next write.
	FreeSpace bool
}

// Spell implements WayOut.
func (d Disarm) Spell() Steps {
	if len(d.Serving) == 0 {
		return Do("An alarm is cleared on all members at once. Start the cluster, and run diagnose on its members for the commands.")
	}
	via := d.Serving[0]
	steps := Do("Clear the alarm through the running cluster.")
	if d.FreeSpace {
		steps = Do("Compact the history, defragment one member at a time, and clear the alarm. The cluster keeps its quorum.", d.freeSpace()...)
	}
	if via.Live.Etcdctl == "" && !hasOwnEtcdctl(via) {
		steps.Text += " No etcdctl was found on its host, so install that first."
	}
	if via.Live.NeedsAuth {
		steps.Text += " " + loginText
	}
	steps.Commands = append(steps.Commands, Etcdctl(via, nil, "alarm", "disarm"))
	return steps
}

func (d Disarm) freeSpace() (commands []shell.Command) {
	const patiently = "--command-timeout=30m"
	via := d.Serving[0]
	revision, _ := via.StoreRevision()
	revision = max(revision, via.Live.Revision)
	// etcd refuses to compact twice at one revision.
	if compacted := func(m *facts.Source) bool { return m.DB != nil && m.DB.Compacted >= revision }; !slices.ContainsFunc(d.Serving, compacted) {
		commands = append(commands, Etcdctl(via, nil, patiently, "compact", "--physical", fmt.Sprint(revision)))
	}
	for _, m := range d.Serving {
		commands = append(commands, Etcdctl(m, nil, patiently, "defrag"))
	}
	if others := ClientURLs(d.Others); others != nil {
		commands = append(commands, Etcdctl(via, others, patiently, "defrag"))
	}
	return commands
}
