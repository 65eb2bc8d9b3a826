package session

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

func TestOpenShiftsOtherAPIServersHaveKeysOfTheirOwn(t *testing.T) {
	config := filepath.Join(t.TempDir(), "config")
	content := "{kind: EncryptionConfiguration, resources: [{providers: [{aescbc: {keys: [{name: '1', secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]}]}"
	if err := os.WriteFile(config, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	given, err := readKeyring(config)
	if err != nil {
		t.Fatal(err)
	}
	const route, secret = "/openshift.io/routes/shop/front", "/kubernetes.io/secrets/shop/password"
	for _, c := range []struct {
		given  *kube.Keyring
		key    string
		locked int
	}{{nil, route, 0}, {nil, secret, 1}, {given, route, 1}} {
		audit := kube.NewAudit(Location{}.Keyring(t.Context(), c.given, &source.Source{}, &distro.Node{Distro: distro.OpenShift, EncryptionConfig: config}))
		audit.Live(audit.Decode([]byte(c.key), []byte("k8s:enc:aescbc:v1:2:sealed")))
		if got := audit.Health().Locked; len(got) != c.locked {
			t.Errorf("%s, with a config given: %t: %+v", c.key, c.given != nil, got)
		}
	}
}
