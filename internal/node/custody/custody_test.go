package custody_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
	"github.com/etcdrescue/etcd-rescue/internal/node/custody"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

func container(unresolved []string, env ...string) *distro.Node {
	c := bitnami.Container{Image: "localhost/bitnamilegacy/etcd:3.5", Env: map[string]string{}, Unresolved: unresolved}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		c.Env[name] = value
	}
	return &distro.Node{Bitnami: bitnami.SettingsOf(c)}
}

func TestOf(t *testing.T) {
	const several, recovery = "ETCD_INITIAL_CLUSTER=a=http://a:2380,b=http://b:2380", "ETCD_DISASTER_RECOVERY"
	for _, c := range []struct {
		dir, files string
		node       *distro.Node
		keeper     custody.Keeper
		wipes      string
	}{
		{"m1", "member_removal.log", nil, "", ""},
		{"data", "notes", nil, "", ""},
		{"data", "", &distro.Node{Flags: distro.Flags{"name": "a"}}, "", ""},
		{"data", "lost+found/x", nil, custody.Bitnami, "guessed disaster-recovery:false"},
		{"data", "notes member_removal.log", nil, custody.Bitnami, "disaster-recovery:false"},
		{"copy", "copy/member_id", nil, custody.Bitnami, "disaster-recovery:false"},
		{"bitnami/etcd/data", "snapshots/.disaster_recovery", nil, custody.Bitnami, "listed disaster-recovery:false"},
		{"d", "", container(nil, several), custody.Bitnami, ""},
		{"d", "", container(nil, several, recovery+"=True"), custody.Bitnami, "disaster-recovery:true"},
		{"d", "", container(nil, recovery+"=yes"), custody.Bitnami, ""},
		{"d", "", container([]string{recovery}, several), custody.Bitnami, "disaster-recovery:false"},
		{"d", "", container(nil, several, recovery+"=no", recovery+"_FILE=/run/x"), custody.Bitnami, "disaster-recovery:false"},
		{"d", "", &distro.Node{Flags: distro.Flags{"disaster-recovery": "yes"}}, custody.Bitnami, "disaster-recovery:true"},
		{"server/db/etcd", "server/token", nil, custody.Rancher, ""},
		{"etcd", "etcd/tombstone", nil, custody.Rancher, "tombstone:true"},
		{"etcd", "", &distro.Node{Distro: distro.RKE2, Server: distro.Server{Restores: true}}, custody.Rancher, "cluster-reset:true"},
		{"etcd", "", &distro.Node{Distro: distro.OpenShift}, custody.OpenShift, ""},
		{"new.etcd", "safe_guard", nil, custody.Druid, "validation:false"},
	} {
		root := t.TempDir()
		for name := range strings.FieldsSeq(c.files) {
			file := filepath.Join(root, name)
			if os.MkdirAll(filepath.Dir(file), 0o700) != nil || os.WriteFile(file, nil, 0o600) != nil {
				t.Fatal("cannot make", file)
			}
		}
		got := custody.Of(filepath.Join(root, c.dir), c.node)
		var signs []string
		if got.Guessed() {
			signs = append(signs, "guessed")
		}
		if got.Volume != nil && got.Volume.RecoveryList != "" {
			signs = append(signs, "listed")
		}
		for _, w := range got.Wipes {
			signs = append(signs, fmt.Sprint(w.Cause, ":", w.Armed))
		}
		if got.Keeper != c.keeper || strings.Join(signs, " ") != c.wipes {
			t.Errorf("%s with %q: got %q and %q, want %q and %q", c.dir, c.files, got.Keeper, signs, c.keeper, c.wipes)
		}
	}
}

// A changed template alone starts a rollout, which costs a cluster with one member down its quorum.
func TestTurningRecoveryOffRestartsNoPod(t *testing.T) {
	remedy := custody.Wipe{Cause: custody.Recovery, Armed: true, Namespace: "db", StatefulSet: "etcd"}.Remedy()
	if hold, set := strings.Index(remedy, `"type":"OnDelete"`), strings.Index(remedy, "&& kubectl set env"); hold < 0 || set < hold {
		t.Error(remedy)
	}
}
