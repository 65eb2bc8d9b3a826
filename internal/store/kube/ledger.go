package kube

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// ledger is what an audit keeps of each object until it has seen them all. It is all tables, since there can be millions.
type ledger struct {
	// words numbers UIDs, places, and the types that references name. meanings has what is known under each number.
	words    *mvcc.Pool
	meanings []meaning
	// text holds keys and names.
	text       []byte
	candidates []candidate
	dependents []dependent
	claims     []claim
}

type meaning struct {
	// owner is the position, plus one, of the last candidate that has the word for its UID.
	owner int32
	// An unread object at the place may be anyone's owner, and a deleted one may have been.
	unread, deleted bool
}

// excerpt is a part of the ledger's text.
type excerpt struct{ from, to int64 }

// candidate is an object that may be an owner.
type candidate struct {
	name  excerpt
	class int32
}

// dependent is an object with owner references. Its claims start where those of the one before end.
type dependent struct {
	key              excerpt
	class, claimsEnd int32
}

// claim is an owner reference.
type claim struct {
	name                  excerpt
	apiVersion, kind, uid mvcc.KeyID
}

func newLedger() ledger { return ledger{words: mvcc.NewPool("")} }

func (l *ledger) word(text []byte) mvcc.KeyID {
	id := l.words.Intern(text)
	if int(id) == len(l.meanings) {
		l.meanings = memory.Append(l.meanings, meaning{})
	}
	return id
}

// at returns what is known of a place, until the next word is added. No part of a key holds a slash.
func (l *ledger) at(namespace, name string) *meaning {
	id := l.word([]byte(namespace + "/" + name))
	return &l.meanings[id]
}

func (l *ledger) write(text []byte) excerpt {
	from := len(l.text)
	l.text = memory.Append(l.text, text...)
	return excerpt{int64(from), int64(len(l.text))}
}

func (l *ledger) read(e excerpt) []byte { return l.text[e.from:e.to] }

func (l *ledger) enter(s *sighting, class int32) {
	if len(s.uid) > 0 {
		uid := l.word(s.uid)
		l.candidates = memory.Append(l.candidates, candidate{l.write(s.name), class})
		l.meanings[uid].owner = int32(len(l.candidates))
	}
	if len(s.refs) == 0 || s.terminating {
		return
	}
	for _, ref := range s.refs {
		l.claims = memory.Append(l.claims, claim{l.write(ref.name), l.word(ref.apiVersion), l.word(ref.kind), l.word(ref.uid)})
	}
	l.dependents = memory.Append(l.dependents, dependent{l.write(s.key), class, int32(len(l.claims))})
}

// ownerOf returns the live object that has the UID of a claim, or nil.
func (l *ledger) ownerOf(c claim) *candidate {
	if at := l.meanings[c.uid].owner; at > 0 {
		return &l.candidates[at-1]
	}
	return nil
}

func (l *ledger) reference(c claim) Reference {
	return label{l.words.Key(c.apiVersion), l.words.Key(c.kind), l.read(c.name), l.words.Key(c.uid)}.reference()
}

// sought returns the names of the owners whose UIDs are not live.
func (l *ledger) sought() map[string]bool {
	names := map[string]bool{}
	for _, c := range l.claims {
		if l.ownerOf(c) == nil {
			names[string(l.read(c.name))] = true
		}
	}
	return names
}
