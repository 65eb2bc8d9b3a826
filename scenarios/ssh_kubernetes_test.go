//go:build all

package scenarios

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// sshAPI is a client of the API server on the first host.
type sshAPI struct {
	t      *testing.T
	client *http.Client
}

const sshConfigMaps = "https://kubernetes/api/v1/namespaces/default/configmaps"

type sshMetadata struct{ Name, ResourceVersion string }

func (a sshAPI) call(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, sshConfigMaps+path, strings.NewReader(body))
	fixtures.Must(a.t, err)
	reply, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode >= http.StatusMultipleChoices {
		reply.Body.Close()
		return nil, fmt.Errorf("%s %s: %s", method, path, reply.Status)
	}
	return reply.Body, nil
}

func (a sshAPI) change(method, path, name string) {
	object := ""
	if name != "" {
		object = `{"metadata":{"name":"` + name + `"}}`
	}
	fixtures.Eventually(a.t, "the API server", func() error {
		body, err := a.call(a.t.Context(), method, path, object)
		if err != nil {
			return err
		}
		return body.Close()
	})
}

// list asks the API server's cache, which is what goes stale, until it holds these names. It returns its version.
func (a sshAPI) list(want ...string) (version string) {
	fixtures.Eventually(a.t, "the list", func() error {
		ctx, cancel := context.WithTimeout(a.t.Context(), 5*time.Second)
		defer cancel()
		body, err := a.call(ctx, http.MethodGet, "?resourceVersion=0", "")
		if err != nil {
			return err
		}
		defer body.Close()
		type item struct{ Metadata sshMetadata }
		var list struct {
			Metadata sshMetadata
			Items    []item
		}
		err = json.NewDecoder(body).Decode(&list)
		got := slices.Sorted(slices.Values(xslices.Map(list.Items, func(i item) string { return i.Metadata.Name })))
		if err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("it has %v, not %v", got, want)
		}
		version = list.Metadata.ResourceVersion
		return err
	})
	return version
}

// expired checks that a client that resumes its watch from this version is told to list again.
func (a sshAPI) expired(version string) {
	ctx, cancel := context.WithTimeout(a.t.Context(), 30*time.Second)
	defer cancel()
	body, err := a.call(ctx, http.MethodGet, "?watch=1&resourceVersion="+version, "")
	fixtures.Must(a.t, err)
	defer body.Close()
	var event struct{ Object struct{ Code int } }
	fixtures.Must(a.t, json.NewDecoder(body).Decode(&event))
	same(a.t, "the status of a resumed watch", event.Object.Code, http.StatusGone)
}

func TestAllAPIServerAndWatchersSeeTheRestoredState(t *testing.T) {
	t.Parallel()
	s := &sshScene{Network: fixtures.NewNetwork(t, 1).Kubeadm(), t: t, tool: in(t, t.TempDir()), places: []string{"ssh://cp1"}}
	s.NeedIsolation()
	h := s.Hosts[0]
	h.Programs["kube-apiserver"] = fixtures.Program(t, "kube-apiserver")
	h.Edit(fixtures.Manifests+"/kube-apiserver.yaml", "Node,RBAC", "AlwaysAllow")
	s.Boot()
	api := sshAPI{t, &http.Client{Transport: &http.Transport{
		TLSClientConfig: h.TLS("apiserver-kubelet-client"),
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return s.Dial(ctx, "10.77.0.1:6443") },
	}}}
	api.change(http.MethodPost, "", "precious")
	good := api.list("precious")
	api.change(http.MethodDelete, "/precious", "")
	api.change(http.MethodPost, "", "mistake")
	stale := api.list("mistake")
	watch := h.Client().Watch(t.Context(), "/registry/configmaps/default/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-watch

	// This API server is left running, with the mistake in its cache.
	const etcd, aside = fixtures.Manifests + "/etcd.yaml", "/etc/kubernetes/etcd.yaml"
	h.Shell(shell.Join("mv", h.Path(etcd), h.Path(aside)))
	h.AwaitLog("supervisor: ended etcd.yaml", 1)
	s.tool.ok(s.onAll("restore", "--at-revision", good, "--apply")...).says(shell.Join("mv", h.Path(aside), h.Path(etcd)))
	h.Shell(shell.Join("mv", h.Path(aside), h.Path(etcd)))
	select {
	case reply := <-watch:
		same(t, "what the watcher of etcd is told", reply.Err(), rpctypes.ErrCompacted)
	case <-time.After(time.Minute):
		t.Fatal("the watcher of etcd has noticed nothing")
	}
	good = api.list("precious")
	api.expired(stale)
	same(t, "the starts of the API server", strings.Count(h.Log(), "supervisor: starting kube-apiserver.yaml"), 1)

	// With --manage-services it is gone before etcd stops, and comes back after etcd does.
	api.change(http.MethodPost, "", "again")
	stale, seen := api.list("again", "precious"), len(h.Log())
	s.tool.ok(s.onAll("restore", "--at-revision", good, "--manage-services", "--apply")...)
	api.list("precious")
	api.expired(stale)
	var order []string
	for line := range strings.Lines(h.Log()[seen:]) {
		if event, ok := strings.CutPrefix(strings.TrimSuffix(line, ".yaml\n"), "supervisor: "); ok {
			order = append(order, event)
		}
	}
	same(t, "the order", strings.Join(order, ", "),
		"stopping kube-apiserver, ended kube-apiserver, stopping etcd, ended etcd, starting etcd, starting kube-apiserver")
}
