package pages

import "github.com/etcdrescue/etcd-rescue/internal/base/fileio"

// texture is the kind of bytes that a stretch holds.
type texture uint8

const (
	mixed texture = iota
	zeros
	text
	// noise is what encrypted and compressed data look like.
	noise
)

// edgeSize is how much of each side of a joint is looked at.
const edgeSize = 256

func textureOf(edge []byte) texture {
	var seen [256]bool
	distinct, control := 0, 0
	for _, b := range edge {
		if !seen[b] {
			seen[b], distinct = true, distinct+1
		}
		if b < ' ' && b != '\n' && b != '\r' && b != '\t' {
			control++
		}
	}
	switch {
	case len(edge) < edgeSize:
		return mixed
	case fileio.IsZero(edge):
		return zeros
	case control == 0:
		return text
	case distinct > edgeSize/2: // random bytes have about 162
		return noise
	}
	return mixed
}

// canAdjoin reports whether one value may well go on from some bytes to others. It rules out only a sharp change.
func canAdjoin(before, after []byte) bool {
	a, b := textureOf(before[max(len(before)-edgeSize, 0):]), textureOf(after[:min(len(after), edgeSize)])
	return a == b || a != zeros && b != zeros && (a == mixed || b == mixed)
}

// endsInZeros reports whether a block ends in more zeros than are likely in the middle of a value.
func endsInZeros(block []byte) bool {
	const unlikely = 16
	return fileio.IsZero(block[max(len(block)-unlikely, 0):])
}
