package etcd

// Era is a stretch of the log over which raft's membership stays the same. Membership is as of any entry in it.
type Era struct {
	Span
	Membership Membership `json:"membership"`
}

// Eras is raft's view of the members, in index order. An index that no era covers has members that are not known.
type Eras []Era

// At returns the membership once the entry with this index has been applied.
func (eras Eras) At(index Index) (Membership, bool) {
	for _, era := range eras {
		if era.First <= index && index <= era.Last {
			return era.Membership, true
		}
	}
	return Membership{}, false
}
