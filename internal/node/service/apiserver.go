package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// apiServerProcess finds the node's API server, which outlives its manifest for a while.
func apiServerProcess(n *distro.Node) (process, bool) {
	for _, p := range processes() {
		if p.program() != "kube-apiserver" {
			continue
		}
		// k0s builds the flags itself, and runs one API server.
		if want := n.APIServer.EtcdServers; n.Distro == distro.K0s || want != "" && distro.ParseFlags(p.args)["etcd-servers"] == want {
			return p, true
		}
	}
	return process{}, false
}

// HasAPIServer reports whether the tool can tell when the API server of a node answers. n may be nil.
func HasAPIServer(n *distro.Node) bool {
	return n != nil && (n.APIServer.EtcdServers != "" || n.Distro == distro.K0s || notifies(n))
}

// notifies reports whether the node tells systemd that it is ready once its API server is.
func notifies(n *distro.Node) bool { return n.IsRancher() }

// apiServerSilence says why the node's API server does not answer, or returns "".
func apiServerSilence(ctx context.Context, n *distro.Node) string {
	if notifies(n) {
		if state := (systemdUnit{n.Etcd.Unit}).WouldStart(ctx).State; state != "active" {
			return fmt.Sprintf("the systemd unit %s is %s", n.Etcd.Unit, cmp.Or(state, "not running"))
		}
		return ""
	}
	p, running := apiServerProcess(n)
	if !running {
		return "it is not running"
	}
	flags := distro.ParseFlags(p.args)
	host := flags["bind-address"]
	if ip := net.ParseIP(host); ip == nil || ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	if err := askReady(ctx, net.JoinHostPort(host, cmp.Or(flags["secure-port"], "6443"))); err != nil {
		return err.Error()
	}
	return ""
}

// askReady sends no credentials, so like the kubelet's probe it checks no certificate. A refusal is an answer too.
func askReady(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/readyz", nil)
	if err != nil {
		return err
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("%s answers %s", request.URL, reply.Status)
	}
	return nil
}
