package collect

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// maxListed bounds the lists that grow with the damage.
const maxListed = 10_000

type caveats func(format string, args ...any)

// shorten keeps the start of a list, its last item, and one of each sort, which is all that the rules go by.
func shorten[T any, Sort comparable](list *[]T, sort func(T) Sort, what string, caveat caveats) {
	all := *list
	if len(all) <= maxListed {
		return
	}
	seen, kept := map[Sort]bool{}, []T{}
	for i, item := range all {
		if i < maxListed-1 || i == len(all)-1 || !seen[sort(item)] {
			seen[sort(item)], kept = true, append(kept, item)
		}
	}
	*list = kept
	caveat("Only %d of the %d %s are listed, so the findings count too few.", len(kept), len(all), what)
}

func alike[T any](T) bool { return true }

// trim shortens the lists in a copy of some Facts.
func trim(m *facts.Source, caveat caveats) {
	dbs := []*facts.DB{m.DB}
	for i := range m.SpareDBs {
		dbs = append(dbs, &m.SpareDBs[i])
	}
	for _, db := range slices.DeleteFunc(dbs, func(db *facts.DB) bool { return db == nil }) {
		of := " in " + db.File + " of " + m.Name
		shorten(&db.Damage, func(d bolt.Damage) bolt.DamageKind { return d.Kind }, "damaged pages"+of, caveat)
		shorten(&db.BadRows, func(b mvcc.BadRow) mvcc.DamageKind { return b.Kind }, "bad rows"+of, caveat)
		shorten(&db.BadRecords, func(b mvcc.BadRecord) bool { return b.Fatal }, "bad records"+of, caveat)
		shorten(&db.Holes, alike, "unreadable stretches"+of, caveat)
	}
	if m.WAL != nil {
		shorten(&m.WAL.Damage, func(d wal.Damage) wal.DamageKind { return d.Kind }, "damaged stretches in the WAL of "+m.Name, caveat)
	}
	shorten(&m.V2InSnap, alike, "v2 keys in the raft snapshot of "+m.Name, caveat)
	shorten(&m.V2InLog, alike, "v2 keys in the log of "+m.Name, caveat)
	trimProof(m.Proof, caveat)
}

func trimProof(p *recovery.Proof, caveat caveats) {
	if p == nil {
		return
	}
	trimVerdicts(p.Verdicts, caveat)
	shorten(&p.Losses, verdict.Loss.Kind, "losses of "+p.Best, caveat)
	for i := range p.Losses {
		shorten(&p.Losses[i].Keys, alike, "keys in doubt on "+p.Best, caveat)
	}
	if p.Salvage != nil {
		shorten(&p.Salvage.Lost, alike, "lost stretches of "+p.Best, caveat)
	}
}

func trimVerdicts(verdicts []verdict.Verdict, caveat caveats) {
	for i, v := range verdicts {
		shorten(&verdicts[i].Keys, func(k verdict.KeyDiff) verdict.KeyState { return k.State }, "keys that differ on "+v.Source, caveat)
	}
}
