package apply

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

type healthRequest struct {
	Node *distro.Node
	// Revision is the one to hash at, or 0 for no hash.
	Revision int64
}

type health struct {
	Problem        string
	Member, Leader etcd.ID
	Revision       int64
	Hash           uint32
	Compacted      int64
	// Private is set when auth keeps the answer from us.
	Private bool
}

// endpoint is where the node's own etcd listens.
func endpoint(n *distro.Node) string {
	for _, listen := range strings.Split(n.Flags["listen-client-urls"], ",") {
		if u, err := url.Parse(listen); err == nil && u.Host != "" && u.Hostname() != "0.0.0.0" && u.Hostname() != "::" {
			return listen
		}
	}
	return cmp.Or(append(slices.Clone(n.ClientURLs), "http://localhost:2379")...)
}

var healthOp = remote.Define("health", func(ctx context.Context, _ *remote.Session, r healthRequest) (health, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second+time.Duration(min(r.Revision, 1))*time.Minute)
	defer cancel()
	h, err := askHealth(ctx, r)
	if known := rpctypes.Error(err); known == rpctypes.ErrUserEmpty || known == rpctypes.ErrPermissionDenied { //nolint:errorlint // rpctypes compares by value
		h.Private = true
	} else if err != nil {
		if errors.Is(err, context.DeadlineExceeded) {
			err = errNoQuorum
		}
		h.Problem = fmt.Sprintf("%s: %v", endpoint(r.Node), err)
	}
	return h, nil
})

// knock names a refused connection or a bad certificate, both of which etcd's client reports only as a timeout.
func knock(ctx context.Context, at string, config *tls.Config) error {
	u, err := url.Parse(at)
	if err != nil || !strings.HasPrefix(u.Scheme, "http") {
		return err
	}
	dial := new(net.Dialer).DialContext
	if config != nil {
		dial = (&tls.Dialer{Config: config}).DialContext
	}
	conn, err := dial(ctx, "tcp", u.Host)
	if errors.Is(err, context.DeadlineExceeded) {
		return errNoQuorum
	} else if err != nil {
		return err
	}
	conn.Close()
	return nil
}

var errNoQuorum = errors.New("it does not serve clients yet, as when it cannot reach enough of its peers")

func askHealth(ctx context.Context, r healthRequest) (h health, err error) {
	at := endpoint(r.Node)
	config := clientv3.Config{Endpoints: []string{at}, Logger: zap.NewNop(), Context: ctx, DialOptions: []grpc.DialOption{grpc.WithNoProxy()}}
	if files := r.Node.TLS; strings.HasPrefix(at, "https") {
		if config.TLS, err = (transport.TLSInfo{TrustedCAFile: files.CA, CertFile: files.Cert, KeyFile: files.Key}).ClientConfig(); err != nil {
			return h, err
		}
	}
	if err := knock(ctx, at, config.TLS); err != nil {
		return h, err
	}
	client, err := clientv3.New(config)
	if err != nil {
		return h, err
	}
	defer client.Close()
	status, err := client.Status(ctx, at)
	if err != nil {
		return h, err
	}
	h = health{Member: etcd.ID(status.Header.MemberId), Leader: etcd.ID(status.Leader), Revision: status.Header.Revision}
	if r.Revision == 0 {
		return h, nil
	}
	if r.Revision == h.Revision {
		r.Revision = 0 // up to 3.5.0, the compact revision can be hashed only as "the current one"
	}
	hash, err := client.HashKV(ctx, at, r.Revision)
	if err == nil {
		h.Hash, h.Compacted = hash.Hash, hash.CompactRevision
	}
	return h, err
}

// AwaitHealth waits until the members that were just started have a leader and equal hashes, and describes them.
func (ps Targets) AwaitHealth(ctx context.Context, limit time.Duration) (string, error) {
	var verdict string
	ask := func(revision int64) ([]health, error) {
		return session.Each(ps, func(p *Target) (health, error) {
			return healthOp.Call(ctx, p.Host, healthRequest{p.State.Node, revision})
		})
	}
	complaint, err := poll(ctx, limit, func() (string, error) {
		all, err := ask(0)
		if complaint := ps.complain(all, err); complaint != "" || err != nil {
			return complaint, err
		}
		revision := slices.Min(xslices.Map(all, func(h health) int64 { return h.Revision }))
		all, err = ask(revision)
		if complaint := ps.complain(all, err); complaint != "" || err != nil {
			return complaint, err
		}
		if slices.ContainsFunc(all, func(h health) bool { return h.Private }) {
			verdict = "every member answers, but auth is on, so their hashes could not be compared"
			return "", nil
		}
		if slices.ContainsFunc(all, func(h health) bool { return h.Hash != all[0].Hash || h.Compacted != all[0].Compacted }) {
			return fmt.Sprintf("the members' hashes differ at revision %d", revision), nil
		}
		verdict = fmt.Sprintf("the cluster has a leader, and every member has hash %d at revision %d", all[0].Hash, revision)
		return "", nil
	})
	if err == nil && complaint != "" {
		return "", errs.New("the new members were installed and started, but the cluster is not up after %s", limit).Because(strings.Split(complaint, "\n")...)
	}
	if err != nil {
		return "", err
	}
	return verdict, nil
}

// Restarted records that the services which the job stopped are running again.
func (ps Targets) Restarted(ctx context.Context) error { return ps.inTurn(ctx, restarted) }

// Installed reports whether some place holds a new member of the cluster with this token.
func (ps Targets) Installed(token string) bool {
	return slices.ContainsFunc(ps, func(p *Target) bool { return p.last().Token == token && p.last().InPlace && p.last().Stopped })
}

func (ps Targets) complain(all []health, err error) string {
	if err != nil {
		return ""
	}
	var silent, others []string
	for i, h := range all {
		switch want := cmp.Or(ps[i].Member, ps[i].last().Member); {
		case h.Problem != "":
			silent = append(silent, ps[i].Name+": "+h.Problem)
		case h.Private && h.Member == 0:
		case h.Member != want:
			others = append(others, fmt.Sprintf("%s answers as member %s, not %s, so its etcd uses another data dir", ps[i].Name, h.Member, want))
		case h.Leader == 0:
			others = append(others, ps[i].Name+" has no leader")
		}
	}
	return strings.Join(append(silent, others...), "\n")
}
