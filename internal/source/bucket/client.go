package bucket

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// Client reads from one server. Its methods may be called from several goroutines, and fail with an *Error.
type Client struct {
	settings  Settings
	endpoint  *url.URL
	transport http.RoundTripper
	// pause is the wait before the first retry.
	pause time.Duration

	mu sync.Mutex
	// regions has, by bucket, the region that the server has asked for.
	regions map[string]string
}

// New makes a client. It dials nothing yet.
func New(s Settings) (*Client, error) {
	if k := s.Keys; (k.ID == "") != (k.Secret == "") {
		return nil, errs.New("only one of the access key and the secret key is in %s", k.Origin).Because(giveKeys)
	}
	endpoint, err := ParseEndpoint(s.Endpoint)
	if err != nil {
		return nil, err
	}
	transport, err := s.transport()
	if err != nil {
		return nil, err
	}
	return &Client{settings: s, endpoint: endpoint, transport: transport, pause: 25 * time.Millisecond, regions: map[string]string{}}, nil
}

// Endpoint is the server's URL.
func (c *Client) Endpoint() string { return c.endpoint.String() }

// region is never empty, so that the library does not ask for the bucket's location, which few policies allow.
func (c *Client) region(bucket string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.regions[bucket], c.settings.Region, s3utils.GetRegionFromURL(*c.endpoint), "us-east-1")
}

func (c *Client) api(region string) (*minio.Core, error) {
	k := c.settings.Keys
	lookup := map[Addressing]minio.BucketLookupType{InPath: minio.BucketLookupPath, InHost: minio.BucketLookupDNS}
	core, err := minio.NewCore(c.endpoint.Host, &minio.Options{
		Creds: credentials.NewStaticV4(k.ID, k.Secret, k.SessionToken), Secure: c.endpoint.Scheme == "https",
		Transport: c.transport, Region: region, BucketLookup: lookup[c.settings.Addressing],
		MaxRetries: 1, // try does that, and also covers a reply that is cut
	})
	if err == nil {
		core.SetS3EnableDualstack(false) // private networks reach Amazon by its plain names
	}
	return core, err
}

// Object is one entry of a listing.
type Object struct {
	// Address is the whole s3:// address.
	Address string
	Key     string
	Size    int64
	ModTime time.Time
	ETag    string
}

func objectOf(bucket string, info minio.ObjectInfo) Object {
	return Object{Address{bucket, info.Key}.String(), info.Key, info.Size, info.LastModified.UTC(), info.ETag}
}

// List returns every object in the folder that an address names, at any depth. If there is none, and the address does not
// end in a slash, it returns those whose keys start as the address does.
func (c *Client) List(ctx context.Context, a Address) ([]Object, error) {
	objects, err := c.list(ctx, a.folder(), 0)
	if err != nil || len(objects) > 0 || a.IsFolder() {
		return objects, err
	}
	return c.list(ctx, a, 0)
}

// list stops after limit objects, unless that is 0.
func (c *Client) list(ctx context.Context, a Address, limit int) (objects []Object, err error) {
	options := minio.ListObjectsOptions{Prefix: a.Key, Recursive: true, MaxKeys: limit, FetchOwner: new(false)}
	err = c.try(ctx, "list", a, func(api *minio.Core) (advanced bool, err error) {
		before := len(objects)
		objects = nil
		for info := range api.ListObjectsIter(ctx, a.Bucket, options) {
			if info.Err != nil {
				return len(objects) > before, info.Err
			}
			if !strings.HasSuffix(info.Key, "/") { // consoles make such objects to stand for folders
				objects = append(objects, objectOf(a.Bucket, info))
			}
			if limit > 0 && len(objects) == limit {
				break
			}
		}
		return false, ctx.Err() // the listing ends in silence when it is cancelled
	})
	return objects, err
}

// Head is what a server says of an object without sending it.
type Head struct {
	Object
	// The rest is what k3s and rke2 note on a snapshot, and is empty for other objects. ClusterID is the UID of the
	// kube-system namespace, and TokenHash the first 12 hex digits of the SHA-256 of the token's password.
	ClusterID, NodeName, TokenHash string
}

// Head asks about one object.
func (c *Client) Head(ctx context.Context, a Address) (head Head, err error) {
	region := c.region(a.Bucket)
	err = c.try(ctx, "read", a, func(api *minio.Core) (bool, error) {
		info, err := api.StatObject(ctx, a.Bucket, a.Key, minio.StatObjectOptions{})
		noted := func(name string) string {
			return cmp.Or(info.Metadata.Get("X-Amz-Meta-K3s-"+name), info.Metadata.Get("X-Amz-Meta-Rke2-"+name))
		}
		head = Head{objectOf(a.Bucket, info), noted("Cluster-Id"), noted("Node-Name"), noted("Token-Hash")}
		return false, err
	})
	if !Is(err, Denied) && !Is(err, Rejected) {
		return head, err
	}
	// The reply to a HEAD has no body to say why. That to a listing has.
	if _, why := c.list(ctx, a.folder(), 1); why != nil && (!Is(why, Denied) || Is(err, Rejected)) {
		return head, why
	} else if c.region(a.Bucket) != region {
		return c.Head(ctx, a)
	}
	return head, err
}

// Find is Head for an address that may be a folder or a prefix instead, and then returns nil.
func (c *Client) Find(ctx context.Context, a Address) (*Head, error) {
	if a.IsFolder() {
		return nil, nil
	}
	head, err := c.Head(ctx, a)
	if Is(err, NoObject) {
		return nil, nil
	}
	// A policy for etcd/* denies the key etcd, and some servers show a folder as an empty object.
	if Is(err, Denied) || err == nil && head.Size <= 0 {
		if inside, _ := c.list(ctx, a.folder(), 1); len(inside) > 0 { // without the right to list, the HEAD stands
			return nil, nil
		}
	}
	if err != nil {
		return nil, err
	}
	return &head, nil
}
