package k3s

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

const (
	systemSecrets    = "/registry/secrets/kube-system/"
	systemConfigMaps = "/registry/configmaps/kube-system/"
)

// Store is a cluster's data, which may have been salvaged.
type Store struct {
	Name  string
	Image *mvcc.Image
	Ring  *kube.Keyring
}

// S3OfSecret reads the settings in the named Secret of kube-system, or with no name in the only one there that has any.
// k3s does not check the Secret's type, so neither does this.
func (st Store) S3OfSecret(name string) (S3, error) {
	live := st.Image.Live(st.Image.Revision())
	found, closed := map[string]distro.Flags{}, error(nil)
	for _, row := range st.Image.Select(live, mvcc.Match{Key: []byte(systemSecrets + name), Prefix: name == ""}) {
		var secret core.Secret
		if err := st.decode(row, &secret); err != nil {
			if _, locked := errors.AsType[*kube.Locked](err); locked || name != "" {
				closed = err
			}
		} else if len(secret.Data[distro.S3Bucket]) > 0 {
			found[secret.Name] = distro.Flags{}
			for option, value := range secret.Data {
				found[secret.Name][option] = string(value)
			}
		}
	}
	names := slices.Sorted(maps.Keys(found))
	switch {
	case len(names) > 1:
		return S3{}, errs.Usagef("%s has several Secrets with S3 settings: %s", st.Name, prose.Safe(prose.List(names, 8))).
			Because("Name one with --s3-secret.")
	case len(names) == 0 && closed != nil:
		return S3{}, errs.New("cannot read the Secrets of kube-system in %s: %w", st.Name, closed).
			Because("k3s and rke2 keep the encryption config in server/cred/encryption-config.json.")
	case len(names) == 0:
		return S3{}, errs.New("found no Secret kube-system/%s with %s in %s", cmp.Or(name, "*"), distro.S3Bucket, st.Name).
			Because("If damage has taken it, another server's data dir or any local snapshot may have it. Give that to --s3-from.",
				"If the settings are in the config file instead, give --s3-from k3s or --s3-from rke2.")
	}
	options := found[names[0]]
	s3 := s3Of(options, "the Secret kube-system/"+prose.Safe(names[0])+" of "+st.Name)
	s3.Settings.CA = options["etcd-s3-endpoint-ca"]
	if configMap := options["etcd-s3-endpoint-ca-name"]; configMap != "" {
		s3.Settings.CA += st.certificatesIn(live, configMap)
	}
	return s3, nil
}

// certificatesIn joins all the values of a ConfigMap. Without it k3s goes on too, and the server's certificate decides.
func (st Store) certificatesIn(live []mvcc.Row, name string) string {
	var all strings.Builder
	for _, row := range st.Image.Select(live, mvcc.Match{Key: []byte(systemConfigMaps + name)}) {
		var configMap core.ConfigMap
		if st.decode(row, &configMap) != nil {
			continue
		}
		for _, text := range configMap.Data {
			all.WriteString("\n" + text)
		}
		for _, data := range configMap.BinaryData {
			all.WriteString("\n" + string(data))
		}
	}
	return all.String()
}

func (st Store) decode(row mvcc.Row, into kube.Message) error {
	value, err := st.Image.Pool.Value(row)
	if err != nil {
		return err
	}
	object, err := st.Ring.Open(st.Image.Pool.Key(row.Key), value)
	if err != nil {
		return err
	}
	return object.Into(into)
}
