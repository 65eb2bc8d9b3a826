package bucket

import (
	"context"
	"errors"
	"time"

	"github.com/minio/minio-go/v7"
)

// A request is given up after this many attempts in a row, or this long, without getting any further.
const (
	maxAttempts   = 10
	maxStandstill = time.Minute
)

// try makes attempts at a request until one succeeds or another would be of no use. An attempt that fails reports
// whether it got further than those before it. verb is for the error.
func (c *Client) try(ctx context.Context, verb string, a Address, attempt func(*minio.Core) (advanced bool, err error)) error {
	for failures, since := 0, time.Now(); ; failures++ {
		region := c.region(a.Bucket)
		api, err := c.api(region)
		advanced := false
		if err == nil {
			advanced, err = attempt(api)
		}
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		if own, ok := errors.AsType[localError](err); ok {
			return own.error
		}
		if advanced {
			failures, since = 0, time.Now()
		}
		failure := c.explain(verb, a, err)
		if !c.moveRegion(a.Bucket, region, err) && !failure.passing() || failures+1 == maxAttempts || time.Since(since) > maxStandstill {
			return failure
		}
		select {
		case <-time.After(min(c.pause<<failures, 40*c.pause)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// localError is a failure on this machine, which try returns as it is.
type localError struct{ error }

// moveRegion follows a server that names another region than the one that was tried, and reports whether to try again.
// A bucket moves only once.
func (c *Client) moveRegion(bucket, tried string, err error) bool {
	wanted := minio.ToErrorResponse(err).Region
	if wanted == "" || wanted == tried {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.regions[bucket] == "" {
		c.regions[bucket] = wanted
	}
	return c.regions[bucket] != tried
}
