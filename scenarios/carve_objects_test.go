//go:build all

package scenarios

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// objects writes values of the sizes that Kubernetes stores, and keeps them so that an image can be searched for them.
type objects struct {
	t       testing.TB
	cluster *fixtures.Cluster
	random  *rand.Rand
	prefix  string
	values  map[string]string
}

func newObjects(t testing.TB, c *fixtures.Cluster, prefix string, seed uint64) *objects {
	return &objects{t, c, rand.New(rand.NewPCG(seed, 0)), prefix, map[string]string{}}
}

// write updates or creates some of this many keys, one at a time, and deletes a few.
func (o *objects) write(writes, keys int) {
	for range writes {
		key := fmt.Sprintf("%s%05d", o.prefix, o.random.IntN(keys))
		size, kind := 200+o.random.IntN(2300), o.random.IntN(100)
		switch {
		case kind < 5:
			fixtures.Must(o.t, o.cluster.Ledger.DeletePrefix(o.t.Context(), o.cluster.Client(), key))
			delete(o.values, key)
			continue
		case kind < 7:
			size = 10_000 + o.random.IntN(30_000)
		case kind < 25:
			size = 2500 + o.random.IntN(5000)
		}
		o.values[key] = string(noise(o.random, size, o.random.IntN(10) > 0))
		o.cluster.Swap(key, o.values[key])
	}
}

func (o *objects) compact() {
	fixtures.Must(o.t, o.cluster.Ledger.Compact(o.t.Context(), o.cluster.Client(), o.cluster.Ledger.Revision))
}

// stillIn names the keys whose values are in an image, in however many pieces. It knows nothing of etcd's formats: it
// looks up each aligned word of the image among all the stretches of that length in the values.
func (o *objects) stillIn(image string) (keys []string) {
	const word = 8
	var all []byte
	names := slices.Sorted(maps.Keys(o.values))
	for _, key := range names {
		all = append(all, o.values[key]...)
	}
	where := make(map[uint64]int32, len(all))
	for at := 0; at+word <= len(all); at++ {
		where[binary.LittleEndian.Uint64(all[at:])] = int32(at)
	}
	file, err := os.Open(image)
	fixtures.Must(o.t, err)
	defer file.Close()
	seen, in, block := make([]bool, len(all)), bufio.NewReaderSize(file, 1<<20), make([]byte, 512)
	for _, err := io.ReadFull(in, block); err == nil; _, err = io.ReadFull(in, block) {
		for piece := range slices.Chunk(block, word) {
			if n := binary.LittleEndian.Uint64(piece); n != 0 {
				at, found := where[n]
				for i := 0; found && i < word; i++ {
					seen[int(at)+i] = true
				}
			}
		}
	}
	for _, key := range names {
		size := len(o.values[key])
		if !slices.Contains(seen[word:size-word], false) { // a value's ends share their words with other bytes
			keys = append(keys, key)
		}
		seen = seen[size:]
	}
	return keys
}
