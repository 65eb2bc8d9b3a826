// Package build is the engine's third stage. It carries out a derivation, and decides nothing.
package build

import (
	"context"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/bykey"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/replay"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Shelf holds the states that measuring has already made. Each method returns nil for one that it has not.
type Shelf interface {
	Base(verdict.Base, verdict.ReplicaID) *mvcc.Image
	Replayed(from *mvcc.Image, through etcd.Index) *mvcc.Image
	ByKey(from *mvcc.Image, through etcd.Index) *bykey.State
}

// Run returns the state that a derivation leads to. It is the caller's to change. There is a census only
// if it is rebuilt key by key.
func Run(ctx context.Context, shelf Shelf, log *wal.Log, d verdict.Derivation) (im *mvcc.Image, census *verdict.Census, err error) {
	im = shelf.Base(d.Base, d.Replica)
	if im == nil {
		return nil, nil, fmt.Errorf("the engine chose a base that it had not measured: %s %v", d.Base, d.Replica)
	}
	for _, step := range d.Steps {
		switch step.Do {
		case verdict.Replay:
			im, err = replayOn(ctx, shelf, log, im, step.Span)
		case verdict.Truncate:
			im = im.Clone()
			im.Rows = mvcc.Through(im.Rows, step.Revision)
			im.AdoptOrphans(step.Revision)
		case verdict.ByKey:
			state := shelf.ByKey(im, step.Span.Last)
			if state == nil {
				return nil, nil, fmt.Errorf("the engine chose a rebuild key by key that it had not measured: %v", d.Replica)
			}
			im, census = state.Image, &state.Census
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return im.Clone(), census, nil
}

func replayOn(ctx context.Context, shelf Shelf, log *wal.Log, im *mvcc.Image, span etcd.Span) (*mvcc.Image, error) {
	if done := shelf.Replayed(im, span.Last); done != nil {
		return done, nil
	}
	machine := replay.New(im)
	defer machine.Close()
	if err := machine.Apply(ctx, log, log.Between(span.First-1, span.Last), func(replay.Effect) {}); err != nil {
		return nil, err
	}
	return machine.Image(), nil
}
