package verdict

// Quirk is a way in which the etcd that first applied an entry may have decided otherwise than replay does.
// The zero value stands for none. Package replay recognises each.
type Quirk string

// The quirks.
const (
	ForcedEntry     Quirk = "forced-entry"
	OldAuthRevision Quirk = "old-auth-revision"
	TxnPermission   Quirk = "txn-permission"
	NestedPut       Quirk = "nested-put"
	EmptyRangeGrant Quirk = "empty-range-grant"
	AuthUnderAlarm  Quirk = "auth-under-alarm"
	LeasePermission Quirk = "lease-permission"
	BothAlarms      Quirk = "both-alarms"
	LongLease       Quirk = "long-lease"
	RecreatedKeys   Quirk = "recreated-keys"
	ExtraLearner    Quirk = "extra-learner"
)

var quirkText = map[Quirk]string{
	ForcedEntry:     "--force-new-cluster wrote it over entries that the db may have applied already",
	OldAuthRevision: "it carries an old auth revision, which releases before 3.5 counted differently",
	TxnPermission:   "auth denies it by a rule on transactions that older patch releases lack",
	NestedPut:       "NOSPACE refuses its nested put, which older patch releases overlook",
	EmptyRangeGrant: "it grants a permission on an empty range of keys, which older patch releases accept",
	AuthUnderAlarm:  "auth denies it under an alarm, when older patch releases check no permissions",
	LeasePermission: "auth denies it by a rule on leases that etcd 3.2 lacks",
	BothAlarms:      "an alarm refuses it, but both kinds were raised, and releases before 3.6 then heed only the last change",
	LongLease:       "it asks for a longer lease than newer patch releases allow",
	RecreatedKeys:   "keys that one revision deletes and puts again are lost in a compaction at that revision, and later requests use them",
	ExtraLearner:    "it adds one more learner, which only a raised --max-learners allows",
}

// String completes a sentence about the entry.
func (q Quirk) String() string { return quirkText[q] }
