// Package bucket reads objects from S3 and from servers that speak its protocol. It sends only GET and HEAD requests, and
// knows nothing of what the objects hold.
package bucket

import (
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
)

// Address is s3://BUCKET/KEY. The key is literal, whatever it holds, and may be a prefix or empty.
type Address struct{ Bucket, Key string }

// Parse reads an address.
func Parse(name string) (Address, error) {
	const form = "the form is s3://BUCKET/PREFIX"
	var a Address
	a.Bucket, a.Key, _ = strings.Cut(strings.TrimPrefix(name, scheme.S3), "/")
	switch {
	case holdsLogin(name):
		return Address{}, errs.Usagef("an s3:// address takes no keys; %s", form).Because(giveKeys)
	case a.Bucket == "":
		return Address{}, errs.Usagef("%s names no bucket; %s", name, form).
			Because("On k3s or rke2, --s3-from takes the bucket from the cluster's own settings.")
	case strings.Contains(a.Bucket, ":") || s3utils.CheckValidBucketName(a.Bucket) != nil:
		return Address{}, errs.Usagef("%q is not the name of a bucket; %s", a.Bucket, form).
			Because("The server is named apart, with --s3-endpoint URL.")
	}
	return a, nil
}

// holdsLogin reports whether a name is an s3:// address with keys before an @, which must not be repeated anywhere.
func holdsLogin(name string) bool {
	rest, isBucket := strings.CutPrefix(name, scheme.S3)
	first, _, _ := strings.Cut(rest, "/")
	// A secret key may hold a slash.
	return isBucket && (strings.Contains(first, "@") || strings.Contains(first, ":") && strings.Contains(rest, "@"))
}

func (a Address) String() string {
	if a.Key == "" {
		return scheme.S3 + a.Bucket
	}
	return scheme.S3 + a.Bucket + "/" + a.Key
}

// IsFolder reports whether the address cannot be that of an object.
func (a Address) IsFolder() bool { return a.Key == "" || strings.HasSuffix(a.Key, "/") }

// folder is the address with the slash that keeps etcd from taking in etcd-old.
func (a Address) folder() Address {
	if !a.IsFolder() {
		a.Key += "/"
	}
	return a
}
