package replay

import (
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// step is an entry that is ready to be applied.
type step struct {
	Effect
	// request is nil for an entry that does not go to etcd's applier.
	request *pb.InternalRaftRequest
	reach   reach
	err     error
}

// batch is some steps, and the buffer that holds their payloads.
type batch struct {
	steps    []step
	payloads []byte
}

const batchSteps, batchBytes = 256, 256 << 10

var batches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) recycle() {
	clear(b.steps)
	b.steps, b.payloads = b.steps[:0], b.payloads[:0]
	batches.Put(b)
}

// readAhead reads and decodes entries on another core, since only applying them has to be done one at a time.
func readAhead(pool *mvcc.Pool, log *wal.Log, entries []wal.Entry) (_ <-chan *batch, stop func()) {
	ready, stopped := make(chan *batch, 2), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		defer close(ready)
		for reader := log.Reader(); len(entries) > 0; {
			b := batches.Get().(*batch)
			for ; len(entries) > 0 && len(b.steps) < batchSteps && len(b.payloads) < batchBytes; entries = entries[1:] {
				b.add(pool, reader, entries[0])
			}
			select {
			case ready <- b:
			case <-stopped:
				return
			}
		}
	})
	return ready, func() { close(stopped); running.Wait() }
}

func (b *batch) add(pool *mvcc.Pool, reader *wal.Reader, e wal.Entry) {
	payload, err := reader.Payload(e)
	b.payloads = append(b.payloads, payload...)
	s := step{Effect: Effect{Entry: e, Payload: b.payloads[len(b.payloads)-len(payload):]}, err: err}
	if err == nil && (e.Op >= wal.OpPut && e.Op <= wal.OpAuth || e.Op == wal.OpDowngrade) {
		s.request = new(pb.InternalRaftRequest)
		s.err = proto.Unmarshal(payload, s.request)
		if s.err == nil {
			s.reach = reachOf(pool, s.request)
		}
	}
	b.steps = append(b.steps, s)
}
