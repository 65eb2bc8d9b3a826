package crc_test

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
)

func TestJoinEqualsTheChecksumOfBoth(t *testing.T) {
	data := make([]byte, 9<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
	lengths := []int{1<<22 - 1, 1 << 22, 1<<22 + 1, 8<<20 + 12345}
	for n := range 5000 {
		lengths = append(lengths, n)
	}
	for i, n := range lengths {
		split := i % 300
		want := crc32.Checksum(data[:split+n], crc32.MakeTable(crc32.Castagnoli))
		if got := crc.Join(crc.Sum(data[:split]), crc.Sum(data[split:split+n]), uint32(n)); got != want {
			t.Fatalf("%d and %d bytes join to %08x, and their checksum is %08x", split, n, got, want)
		}
	}
}
