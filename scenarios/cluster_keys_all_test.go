//go:build all

package scenarios

import (
	"archive/zip"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// sealedCluster is the data of a real API server that encrypts its Secrets, one of which has k3s's S3 settings.
type sealedCluster struct {
	dataDir, backup string
	server          *fixtures.S3
	front           *fixtures.S3Proxy
}

const (
	sealedSecret = "/registry/secrets/default/password"
	sealedObject = "s3://backups/prod/etcd-snapshot-cp1-1772373600"
)

func TestAllKeysOfACluster(t *testing.T) {
	t.Parallel()
	s := sealedCluster{server: fixtures.StartS3(t)}
	s.front = s.server.NewProxy(true)
	config, c := t.TempDir()+"/encryption.yaml", fixtures.NewCluster(t, fixtures.V36, 1, 0).Start()
	fixtures.WriteFile(t, config, encryption)
	k := fixtures.StartAPIServer(t, c.Members[0].ClientURL, "--encryption-provider-config="+config)
	k.Await("the namespaces", func() bool { return k.Has("/api/v1/namespaces/default") && k.Has("/api/v1/namespaces/kube-system") })
	k.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: password, namespace: default}, stringData: {word: swordfish}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: s3-ca, namespace: kube-system}, data: {ca.pem: %q}}
---
{apiVersion: v1, kind: Secret, type: etcd.k3s.cattle.io/s3-config-secret, metadata: {name: s3, namespace: kube-system}, stringData: {
  etcd-s3-endpoint: %q, etcd-s3-endpoint-ca-name: s3-ca, etcd-s3-access-key: %q, etcd-s3-secret-key: %q, etcd-s3-bucket: backups,
  etcd-s3-folder: prod}}`, readText(t, s.front.CA), strings.TrimPrefix(s.front.URL, "https://"), fixtures.S3AccessKey, fixtures.S3SecretKey))
	k.Stop()
	s.dataDir, s.backup = c.Members[0].Dir, c.Backup()
	c.Stop()
	s.server.Put(sealedObject, s.backup)
	t.Run("S3 settings", s.givesItsS3Settings)
	t.Run("host's encryption config", s.opensWithItsHostsConfig)
	t.Run("saved encryption config", s.opensWithASavedConfig)
}

func readText(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	fixtures.Must(t, err)
	return string(data)
}

// rancherHost is a tool on a host with these files, and no AWS settings.
func rancherHost(t *testing.T, files map[string]string) tool {
	root := t.TempDir()
	for path, content := range files {
		fixtures.WriteFile(t, root+"/"+path, content)
	}
	return inBucketScene(t, root, fixtures.NoAWSSettings()...).with("ETCD_RESCUE_ROOT=" + root)
}

const k3sEncryption = k3sServer + "/cred/encryption-config.json"

func (s sealedCluster) givesItsS3Settings(t *testing.T) {
	const dataDir = k3sServer + "/db/etcd"
	node := rancherHost(t, map[string]string{"etc/rancher/k3s/config.yaml": "etcd-s3: true\netcd-s3-config-secret: s3\n", k3sEncryption: encryption})
	fixtures.CopyTo(t, s.dataDir, node.dir+"/"+dataDir)
	fixtures.LoseMetaPages(t, fixtures.DB(node.dir+"/"+dataDir))

	// An endpoint in the data is dialled only on request.
	node.run("diagnose")
	node.expect(exitUsage, "diagnose", "s3://").says("--s3-from")
	same(t, "the requests", len(s.front.Requests()), 0)
	planned := node.ok("repair", dataDir, "--with", "s3://", "--s3-from", "k3s", "--save-plan", "plan.json").
		says("from the Secret kube-system/s3", "s3://backups/prod/")
	holdsNoS3Key(t, node.dir+"/plan.json", planned.String(), node.pasteLine(planned, "etcd-rescue apply"))
	fixtures.Remove(t, fixtures.DB(node.dir+"/"+dataDir))
	node.diagnose("", "s3://", "--s3-from", s.backup)
	fixtures.Must(t, os.RemoveAll(node.dir+"/"+dataDir))
	node.expect(exitFailed, "diagnose", "s3://", "--s3-from", "k3s").says("the data that held it is gone")
	node.expect(exitFailed, "diagnose", "s3://", "--s3-from", s.backup, "--s3-secret", "typo").says("found no Secret kube-system/typo")

	elsewhere := rancherHost(t, map[string]string{"encryption.yaml": encryption})
	elsewhere.expect(exitFailed, "diagnose", "s3://", "--s3-from", s.dataDir).says("cannot read the Secrets", "--encryption-config")
	elsewhere.diagnose("", "s3://", "--s3-from", s.dataDir, withKeys)
	elsewhere.expect(exitFailed, "diagnose", "s3://", "--s3-from", "rke2").says("no config file, drop-in or unit sets")

	endpoint, ca := "etcd-s3-endpoint: "+strings.TrimPrefix(s.front.URL, "https://")+"\n", readText(t, s.front.CA)
	keys := "etcd-s3-access-key: " + fixtures.S3AccessKey + "\netcd-s3-secret-key: " + fixtures.S3SecretKey + "\netcd-s3-bucket: backups\n"
	rancherHost(t, map[string]string{
		"etc/rancher/rke2/config.yaml":           "etcd-s3-folder: old\netcd-s3-endpoint-ca: /etc/s3.pem\n" + endpoint,
		"etc/rancher/rke2/config.yaml.d/50.yaml": "etcd-s3-folder: prod/\n" + keys, "etc/s3.pem": ca,
	}).diagnose("", "s3://", "--s3-from", "rke2")
	rancherHost(t, map[string]string{"saved.yaml": endpoint + keys + "etcd-s3-endpoint-ca: " + base64.StdEncoding.EncodeToString([]byte(ca))}).
		diagnose("", sealedObject, "--s3-from", "saved.yaml")
	rancherHost(t, map[string]string{
		"etc/systemd/system/k3s.service": "[Service]\nEnvironmentFile=-/etc/systemd/system/k3s.service.env\nExecStart=/usr/local/bin/k3s \\\n server \\\n" +
			"\t'--etcd-s3' '--etcd-s3-insecure' '--etcd-s3-bucket' 'backups' '--etcd-s3-endpoint=" + strings.TrimPrefix(s.server.URL, "http://") + "'\n",
		"etc/systemd/system/k3s.service.env": "AWS_ACCESS_KEY_ID='" + fixtures.S3AccessKey + "'\nAWS_SECRET_ACCESS_KEY='" + fixtures.S3SecretKey + "'\n",
	}).diagnose("", "s3://", "--s3-from", "k3s")
}

// opens requires the commands that show values to decrypt those of a source.
func (c tool) opens(source string) {
	c.t.Helper()
	word := base64.StdEncoding.EncodeToString([]byte("swordfish"))
	c.ok("get", source, sealedSecret, "--show-secrets").says(word)
	out := c.t.TempDir() + "/out"
	c.ok("extract", source, "--key", sealedSecret, "--to", out)
	fixtures.Must(c.t, exec.Command("grep", "-rq", word, out).Run())
}

func (s sealedCluster) opensWithItsHostsConfig(t *testing.T) {
	// The host has lost its data dir.
	node := rancherHost(t, map[string]string{k3sEncryption: encryption}).with(s.server.Env()...)
	node.opens(s.backup)
	node.opens(sealedObject)
	node.diagnose("", s.backup)
	rancherHost(t, map[string]string{"etc/keys.yaml": encryption, "etc/kubernetes/manifests/kube-apiserver.yaml": `spec: {
  containers: [{command: [kube-apiserver, --encryption-provider-config=/in/keys.yaml], volumeMounts: [{name: etc, mountPath: /in}]}],
  volumes: [{name: etc, hostPath: {path: /etc}}]}`}).opens(s.backup)

	// Another cluster's config has other keys under the same names.
	stranger := rancherHost(t, map[string]string{k3sEncryption: strings.NewReplacer("MDEy", "AAAA", "ZmVk", "AAAA").Replace(encryption)})
	same(t, "the severity", finding(t, stranger.diagnose("", s.backup), "k8s-encryption-key").Severity, "info")
	stranger.ok("get", s.backup, sealedSecret).says("the encryption config of its host does not open it")
	// One that opens the ConfigMaps is this cluster's, and has lost the key of the Secrets.
	rancherHost(t, map[string]string{k3sEncryption: strings.Replace(encryption, "MDEy", "AAAA", 1)}).diagnose("k8s-encryption-key", s.backup)
}

func (s sealedCluster) opensWithASavedConfig(t *testing.T) {
	const pod, snapshot, companion = "static-pod-resources/kube-apiserver-pod-%d/secrets/encryption-config/encryption-config",
		"snapshot_2026-03-01_140500.db", "static_kuberesources_2026-03-01_140500.tar.gz"
	var rke bytes.Buffer
	w := zip.NewWriter(&rke)
	for name, content := range map[string]string{
		"/backup/2026-03-01T14:05:00Z_etcd":                  readText(t, s.backup),
		"/etc/kubernetes/2026-03-01T14:05:00Z_etcd.rkestate": fmt.Sprintf(`{"desiredState": {}, "currentState": {"encryptionConfig": %q}}`, encryption),
	} {
		entry, err := w.Create(name)
		fixtures.Must(t, err)
		_, err = entry.Write([]byte(content))
		fixtures.Must(t, err)
	}
	fixtures.Must(t, w.Close())
	desk := rancherHost(t, map[string]string{
		fmt.Sprintf(pod, 10): encryption, fmt.Sprintf(pod, 9): "kind: Other", "ocp/" + snapshot: readText(t, s.backup), "rke.zip": rke.String(),
	}).with(s.server.Env()...)
	runShell(t, desk.dir, "tar -czf ocp/"+companion+" static-pod-resources; tar -cf both.tar ocp")
	for _, name := range []string{snapshot, companion} {
		s.server.Put("s3://backups/ocp/"+name, desk.dir+"/ocp/"+name)
	}
	for _, source := range []string{"ocp/" + snapshot, "ocp", "both.tar", "s3://backups/ocp", "rke.zip"} {
		desk.opens(source)
	}
	desk.diagnose("", "rke.zip")

	network := fixtures.NewNetwork(t, 1)
	host := network.Hosts[0]
	fixtures.CopyTo(t, desk.dir, host.Path("/backups"))
	fixtures.WriteFile(t, host.Path("/backups/config.yaml"), "etcd-s3-insecure: true\netcd-s3-bucket: backups\netcd-s3-folder: prod\n"+
		"etcd-s3-endpoint: "+strings.TrimPrefix(s.server.URL, "http://"))
	network.Boot()
	desk.diagnose("", "s3://", "--s3-from", host.Address("/backups/config.yaml"), "--ssh-command", network.SSH)
	for _, source := range []string{"ocp/" + snapshot, "rke.zip"} {
		desk.ok("history", host.Address("/backups/"+source), sealedSecret, "--ssh-command", network.SSH, "-o", "json").says(`"uid": "`)
	}

	fixtures.WriteFile(t, desk.dir+"/ocp/"+companion, "<html>")
	desk.ok("get", "ocp/"+snapshot, sealedSecret).says("No encryption config is taken from", "give --encryption-config")
}

func TestAllS3SecretsInKine(t *testing.T) {
	t.Parallel()
	s, server := newKineScene(t), fixtures.StartS3(t)
	server.Put("s3://backups/state.db", s.path)
	for name, bucket := range map[string]string{"current": "backups", "former": "closed"} {
		secret, err := json.Marshal(core.Secret{
			TypeMeta: meta.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: meta.ObjectMeta{Name: name, Namespace: "kube-system"},
			Data: map[string][]byte{
				"etcd-s3-endpoint": []byte(strings.TrimPrefix(server.URL, "http://")), "etcd-s3-insecure": []byte("true"), "etcd-s3-bucket": []byte(bucket),
				"etcd-s3-access-key": []byte(fixtures.S3AccessKey + "\n"), "etcd-s3-secret-key": []byte(fixtures.S3SecretKey),
			},
		})
		fixtures.Must(t, err)
		s.sql(strings.Replace(createRow("/registry/secrets/kube-system/"+name), "'v'", fmt.Sprintf("X'%x'", secret), 1))
	}
	tool := inBucketScene(t, s.dir, fixtures.NoAWSSettings()...)
	tool.expect(exitUsage, "get", "s3://", "/last", "--s3-from", "state.db").says("current and former", "--s3-secret")
	same(t, "the requests", len(server.Requests()), 0)
	tool.ok("get", "s3://", "/last", "--s3-from", "state.db", "--s3-secret", "current").says("/last")
}
