package collect

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/bundle/redact"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func TestLongListsAreCutWithACaveat(t *testing.T) {
	db := &facts.DB{File: "snap/db"}
	db.Damage, db.Holes = slices.Repeat([]bolt.Damage{{Kind: bolt.Zeroed}}, 30_000), make([]mvcc.Hole, 30_000)
	db.Damage[20_000].Kind, db.Holes[29_999].Before = bolt.BadFreelist, mvcc.End
	c := &Collection{Survey: facts.Survey{Members: []*facts.Source{{DB: db}}}, outlines: []outline{{Skipped: 5}}}
	b, _ := c.Redact(redact.NewKey(), redact.Scope{})
	kept, caveats := b.Members[0].Facts.DB, fmt.Sprint(b.Manifest.Caveats)
	if !slices.Contains(kept.Damage, db.Damage[20_000]) || kept.Holes[len(kept.Holes)-1].Before != mvcc.End || len(db.Damage) != 30_000 {
		t.Error("what the rules go by is gone")
	}
	for _, phrase := range []string{"Only 10001 of the 30000 damaged pages", "Only 10000 of the 30000 unreadable", "lacks its 5 oldest"} {
		if !strings.Contains(caveats, phrase) {
			t.Errorf("want %q in %s", phrase, caveats)
		}
	}
}

func TestTheEndOfAUnitsJournalIsTaken(t *testing.T) {
	bin := t.TempDir()
	fixtures.WriteFile(t, bin+"/journalctl", "#!/bin/sh\nseq 6000\necho \"$1\"\n")
	fixtures.Must(t, os.Chmod(bin+"/journalctl", 0o755))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	node := &distro.Node{Etcd: distro.Service{Unit: "k3s"}, Live: true}
	if log := findLog(t.Context(), node, t.TempDir()).Lines; !strings.HasPrefix(log, "1002\n") || !strings.HasSuffix(log, "\n6000\n--unit=k3s\n") {
		t.Errorf("got %.20q, and %d bytes in all", log, len(log))
	}
	node.Live = false
	if log := findLog(t.Context(), node, t.TempDir()); log.Origin != "" {
		t.Errorf("a mounted disk has this machine's journal: %s", log.Origin)
	}
}
