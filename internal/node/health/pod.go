package health

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"strings"
	"syscall"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// askPod asks a member from the helper pod beside it, at the address that the API server gives for its own pod. The way
// there can be barred, and that must never pass for a member that does not serve.
func askPod(ctx context.Context, q Query) Status {
	pod := q.Node.Pod
	door, found := podDoor(q.Node)
	if !found {
		return Status{Silence: NoAddress}
	}
	if err := reach(ctx, door); err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
		return Status{Door: door, Silence: Failed, Detail: "a helper pod gets no connection, as under a NetworkPolicy"}
	}
	s := door.Ask(ctx, q.Asking)
	guessed := q.Node.Flags["listen-client-urls"] == "" || pod.IP == ""
	switch {
	case s.Member != 0 && q.Member != 0 && s.Member != q.Member:
		return Status{Door: door, Silence: Stranger}
	case s.Silence == NotListening && guessed:
		return Status{Door: door, Silence: NoAddress}
	case !s.Answered() && s.Stuck() && pod.Probed:
		return Status{Door: door, Silence: Failed, Detail: "it passes its readiness probe, and does not answer a helper pod"}
	}
	s.Quota, s.Etcdctl = cmp.Or(s.Quota, q.Node.Quota, etcd.DefaultQuota), "etcdctl" // every image of etcd has it
	return s
}

// podDoor reports false for an etcd that listens only on a loopback that is not ours.
func podDoor(n *distro.Node) (Door, bool) {
	pod, flags := n.Pod, n.Flags
	if pod.IP == "" || pod.SameNetwork && flags["listen-client-urls"] == "" {
		return ownDoor(flags, n.TLS), true
	}
	usual := "http://0.0.0.0:2379"
	if flags["cert-file"] != "" {
		usual = "https://0.0.0.0:2379"
	}
	for listen := range strings.SplitSeq(cmp.Or(flags["listen-client-urls"], usual), ",") {
		u, err := url.Parse(strings.TrimSpace(listen))
		if err != nil || !strings.HasPrefix(u.Scheme, "http") {
			continue
		}
		if host := u.Hostname(); host == "localhost" || net.ParseIP(host).IsLoopback() {
			if pod.SameNetwork || net.ParseIP(pod.IP).IsLoopback() {
				return Door{URL: u.String(), TLS: n.TLS}, true
			}
			continue
		}
		u.Host = net.JoinHostPort(pod.IP, u.Port())
		door := Door{URL: u.String(), TLS: n.TLS}
		advertised, _, _ := strings.Cut(cmp.Or(flags["advertise-client-urls"], pod.PeerURL), ",")
		if a, err := url.Parse(advertised); err == nil && door.Secure() {
			door.ServerName = a.Hostname()
		}
		return door, true
	}
	return Door{}, false
}

// reach makes a plain connection, which the kernel accepts even for an etcd that has no quorum.
func reach(ctx context.Context, d Door) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return d.knock(ctx, nil)
}
