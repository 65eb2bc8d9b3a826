package jsonout

import (
	"slices"
	"unicode/utf8"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// SchemaVersion is that of every JSON document that the tool prints.
const SchemaVersion = 1

// If returns a pointer to value, or nil if it is not known. JSON shows nil as null.
func If[T any](known bool, value T) *T {
	if !known {
		return nil
	}
	return &value
}

// Exact returns the bytes of a key that a JSON string cannot hold, for a base64 field beside it, or else nil.
func Exact(key string) []byte {
	if utf8.ValidString(key) {
		return nil
	}
	return []byte(key)
}

// AllExact is Exact for a list: it returns every key if any needs it.
func AllExact(keys []string) [][]byte {
	if !slices.ContainsFunc(keys, func(key string) bool { return !utf8.ValidString(key) }) {
		return nil
	}
	return xslices.Map(keys, func(key string) []byte { return []byte(key) })
}
