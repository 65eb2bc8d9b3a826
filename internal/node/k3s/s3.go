package k3s

import (
	"encoding/base64"
	"path"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/source/bucket"
)

// S3 is where a server uploads its snapshots.
type S3 struct {
	Settings bucket.Settings
	Folder   bucket.Address
	// Origin names the file or the Secret that says so.
	Origin string
}

// s3Of reads the options that a config file and a Secret have in common (k3s's pkg/etcd/s3). Like k3s, it takes a switch
// that does not parse to be off.
func s3Of(options distro.Flags, origin string) S3 {
	get := func(name string) string { return strings.TrimSpace(options["etcd-s3-"+name]) }
	isOn := func(name string) bool { on, _ := strconv.ParseBool(get(name)); return on }
	s := bucket.Settings{Endpoint: get("endpoint"), Region: get("region"), Proxy: get("proxy"), SkipVerify: isOn("skip-ssl-verify")}
	if s.Endpoint != "" && isOn("insecure") && !strings.Contains(s.Endpoint, "://") {
		s.Endpoint = "http://" + s.Endpoint
	}
	if get("access-key")+get("secret-key") != "" {
		s.Keys = bucket.Keys{ID: get("access-key"), Secret: get("secret-key"), SessionToken: get("session-token"), Origin: origin}
	}
	s.Addressing = map[string]bucket.Addressing{"path": bucket.InPath, "dns": bucket.InHost}[strings.ToLower(get("bucket-lookup-type"))]
	folder := bucket.Address{Bucket: get("bucket")}
	if key := strings.TrimSuffix(path.Join(get("folder"), "NAME"), "NAME"); key != "/" {
		folder.Key = key
	}
	return S3{s, folder, origin}
}

// S3OfConfig reads a server's own options, which must name a bucket.
func S3OfConfig(o distro.S3Options) (S3, error) {
	s3 := s3Of(o.Flags, o.Origin)
	if s3.Settings.SkipVerify {
		return s3, nil
	}
	// Each word is a PEM file in base64, or else the path of one.
	for word := range strings.FieldsSeq(o.Flags["etcd-s3-endpoint-ca"]) {
		decoded, _ := base64.StdEncoding.DecodeString(word) // a path may happen to be base64 too
		pem := string(decoded)
		if !strings.Contains(pem, "-----BEGIN") {
			var err error
			if pem, err = bucket.ReadCA(o.Path(word)); err != nil {
				return S3{}, err
			}
		}
		s3.Settings.CA += pem + "\n"
	}
	return s3, nil
}
