package show

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// state reads the image that the keys are to be taken from. For a time it also sets Revision, and returns the point.
func (v *viewer) state(ctx context.Context) (*mvcc.Image, *clock.Point, error) {
	if v.AtTime.IsZero() {
		im, err := stores[v.source.Store()].state(v, ctx)
		return im, nil, err
	}
	c, err := v.source.Read(ctx, v.pool, source.Whole)
	if err != nil {
		return nil, nil, err
	}
	contents, ring := []*source.Contents{c}, v.Where.Keyring(ctx, v.Ring, v.source, v.search.At(v.source.Dir))
	timetable, err := session.TimetableOf(ctx, v.pool, contents, ring, "")
	if err != nil {
		return nil, nil, err
	}
	point, err := timetable.At(v.AtTime)
	if err != nil {
		return nil, nil, err
	}
	v.Revision, v.notes = point.Revision, append(v.notes, point.String())
	if c.Kine != nil {
		return c.Kine.Image, &point, nil
	}
	if c.DB != nil && c.DB.Checksum == source.BadChecksum {
		v.notes = append(v.notes, badChecksum)
	}
	result, err := recovery.Run(ctx, v.pool, contents, recovery.Options{Deep: true, At: verdict.Point{Revision: point.Revision}})
	if err != nil {
		return nil, nil, err
	}
	for _, loss := range result.Proof.Losses {
		v.notes = append(v.notes, "Warning: "+loss.String()+".")
	}
	return result.Image, &point, result.Refusal()
}
