package bundle

import (
	"context"
	"io"

	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// Fetch reads the bundle at a site. member is what the site's name has after a #.
func Fetch(ctx context.Context, site *session.Site) (b *Bundle, member string, err error) {
	member, err = site.ReadBundle(ctx, func(r io.Reader) (err error) {
		b, err = Read(ctx, site.Name, r)
		return err
	})
	return b, member, err
}
