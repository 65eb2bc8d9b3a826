package show

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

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
			ui.Row(fmt.Sprintf("%x", s.Hash), s.Revision, s.TotalKey, etcdutlSize(s.TotalSize), s.Version))
	}
	return nil
}

func (v *viewer) likeEtcdutl(names, values []string) {
	switch v.Format {
	case "table":
		v.boxed(names, values)
	case "fields":
		for i, name := range names {
			v.page.Linef("%q : %s", name, values[i])
		}
	default:
		v.page.Linef("%s", strings.Join(values, ", "))
	}
}

// boxed draws etcdutl's table of one row, with the names centred and the values to the right.
func (v *viewer) boxed(names, values []string) {
	var rules, head, row []string
	for i, name := range names {
		width := max(len(name), len(values[i]))
		rules = append(rules, strings.Repeat("─", width+2))
		head = append(head, fmt.Sprintf("%-*s", width, strings.Repeat(" ", (width-len(name))/2)+strings.ToUpper(name)))
		row = append(row, fmt.Sprintf("%*s", width, values[i]))
	}
	v.page.Linef("┌%s┐", strings.Join(rules, "┬"))
	v.page.Linef("│ %s │", strings.Join(head, " │ "))
	v.page.Linef("├%s┤", strings.Join(rules, "┼"))
	v.page.Linef("│ %s │", strings.Join(row, " │ "))
	v.page.Linef("└%s┘", strings.Join(rules, "┴"))
}

// etcdutlSize prints a db's size as etcdutl does. Its go-humanize, 1.0.1, rounds to a tenth and then again, and the later
// one that is linked here rounds once.
func etcdutlSize(bytes int64) string {
	value, prefix := humanize.ComputeSI(float64(bytes))
	if value = math.Round(value*10) / 10; value < 10 {
		return fmt.Sprintf("%.1f %sB", value, prefix)
	}
	return fmt.Sprintf("%.0f %sB", value, prefix)
}
