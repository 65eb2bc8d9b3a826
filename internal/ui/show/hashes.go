package show

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

// These two print as etcdutl does, so that scripts written for it keep working.

func (v *viewer) hashKV(ctx context.Context) error {
	im, err := v.etcdState(ctx)
	if err != nil {
		return err
	}
	hash, err := im.HashKV(v.Revision)
	if err != nil {
		return err
	}
	if v.json() {
		return json.NewEncoder(v.out).Encode(hash)
	}
	v.likeEtcdutl([]string{"Hash", "Hash revision", "Compact revision"}, ui.Row(hash.Hash, hash.HashRevision, hash.CompactRevision))
	return nil
}

func (v *viewer) status(ctx context.Context) error {
	db, err := v.soundDB(ctx, true)
	if err != nil {
		return err
	}
	s := db.Status()
	switch v.Format {
	case "json":
		return json.NewEncoder(v.out).Encode(s)
	case "fields":
		v.likeEtcdutl([]string{"Hash", "Revision", "Keys", "Size", "Version"},
			ui.Row(s.Hash, s.Revision, s.TotalKey, s.TotalSize, s.Version))
	default:
		v.likeEtcdutl([]string{"Hash", "Revision", "Total keys", "Total size", "Version"},
			ui.Row(fmt.Sprintf("%x", s.Hash), s.Revision, s.TotalKey, humanize.Bytes(uint64(s.TotalSize)), s.Version))
	}
	return nil
}

func (v *viewer) likeEtcdutl(names, values []string) {
	switch v.Format {
	case "table":
		v.page.Table([][]string{xslices.Map(names, strings.ToUpper), values})
	case "fields":
		for i, name := range names {
			v.page.Linef("%q : %s", name, values[i])
		}
	default:
		v.page.Linef("%s", strings.Join(values, ", "))
	}
}
