//go:build all

package scenarios

import (
	"cmp"
	"flag"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures/kubetime"
)

var (
	timeSeed   = flag.Uint64("time-seed", 1, "the seed of TestTimesAfresh's life")
	timeFolder = flag.String("time-keep", "", "an empty `folder` in which to keep that life")
)

// TestTimesAfresh is the long run, for `make times`. The program exports every one of the times.
func TestTimesAfresh(t *testing.T) {
	judgeRandomTimes(t, kubetime.Live(t, cmp.Or(*timeFolder, t.TempDir()), *timeSeed), 1)
}
