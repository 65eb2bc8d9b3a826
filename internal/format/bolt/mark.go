package bolt

import "bytes"

// A carved db says so in the unused part of its first page, where the mark survives any copy. bbolt ignores it, and
// wipes it with its first commits.
const (
	CarvedMark = "carved by etcd-rescue"
	MarkOffset = 512
)

// IsCarved reports whether head, the start of a file, has the mark.
func IsCarved(head []byte) bool {
	return len(head) > MarkOffset && bytes.HasPrefix(head[MarkOffset:], []byte(CarvedMark))
}
