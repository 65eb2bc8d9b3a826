package kine

import (
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

func TestLossesInWords(t *testing.T) {
	const effect = ", so a key may be missing, out of date, or back after a delete"
	for _, c := range []struct {
		loss  Loss
		cause Cause
		want  string
	}{
		{Loss{Kind: KeysGone, Keys: []string{"/b", "/a", "/b"}}, Damage, "the last row of 2 keys cannot be read, and no version is left"},
		{Loss{Kind: AbsentRevisions, Revisions: []Span{{4, 4}}}, MissingRows, "no source has a row for revision 4" + effect},
		{
			Loss{Kind: UnreadableRevisions, Revisions: []Span{{4, 6}, {First: 9}}}, Damage,
			"the rows of revisions 4 to 6 and 9 on cannot be read, and no index names them" + effect,
		},
		{Loss{Kind: LostFrames, Count: 1, After: 8}, Damage, "the -wal has lost its last 1 frame, so any write after revision 8 is lost"},
		{
			Loss{Kind: MissingOwners, Owners: []kube.Orphan{{Kind: "Deployment", Namespace: "shop", Name: "web"}}}, MissingOwner,
			"no source holds Deployment shop/web, which other objects name as their owner",
		},
	} {
		var m Mended
		m.lose(c.loss)
		if got := m.Losses[0]; got.String() != c.want || got.Cause != c.cause {
			t.Errorf("got %q of cause %d, want %q of cause %d", got, got.Cause, c.want, c.cause)
		}
	}
}
