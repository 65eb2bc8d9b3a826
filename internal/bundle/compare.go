package bundle

import (
	"cmp"

	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// compare has the engine hold the members of several bundles against each other. It returns nil if no two can be compared.
// within is a proof that some bundle has of its own members, or nil.
func compare(bundles []*Bundle, within *recovery.Proof) (joint *recovery.Proof, unlinked []string) {
	var reports []recovery.Report
	var own []*recovery.Proof
	apart := &recovery.Proof{Conflict: cmp.Or(within, &recovery.Proof{}).Conflict} // what is known of the others
	for _, b := range bundles {
		for _, m := range b.Members {
			proof := cmp.Or(b.Survey().ProofFor(m.Facts), &recovery.Proof{})
			if r, fit := m.Facts.Report(proof); fit {
				r.Hashes = hashesOf(m, r)
				reports, own = append(reports, r), append(own, m.Facts.Proof)
				continue
			}
			unlinked, apart.Conflict = append(unlinked, m.Facts.Name), cmp.Or(apart.Conflict, proof.Conflict)
			if v, judged := proof.Verdict(m.Facts.Name, source.DBName); judged {
				apart.Verdicts = append(apart.Verdicts, v)
			}
		}
	}
	if len(reports) < 2 {
		return within, unlinked
	}
	joint, more := recovery.Join(reports, own)
	joint.Conflict, joint.Verdicts = cmp.Or(apart.Conflict, joint.Conflict), append(joint.Verdicts, apart.Verdicts...)
	return joint, append(unlinked, more...)
}

// hashesOf returns the hashes of a member's rows, unless its db is known to be wrong.
func hashesOf(m Member, r recovery.Report) map[measure.Rows]mvcc.Digest {
	if r.Verdict == nil || r.Verdict.State.Wrong() {
		return nil
	}
	hashes := map[measure.Rows]mvcc.Digest{}
	for _, span := range m.Outline.Ranges {
		hashes[measure.Rows{First: span.First, Last: span.Last}] = span.Hash
	}
	// The samples reach below the compact revision, where no range does.
	if db := m.Facts.DB; db != nil && db.Whole() && db.Keys != nil {
		for _, s := range db.Keys.Samples {
			hashes[measure.Rows{First: s.Main, Last: s.Main, One: true, Sub: s.Sub}] = mvcc.Digest(s.Sum)
		}
	}
	return hashes
}
