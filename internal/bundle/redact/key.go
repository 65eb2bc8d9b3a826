package redact

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
)

// Key is the secret under which names and checksums are hashed. Without it, a guess at a name or value cannot be tested.
type Key [32]byte

const (
	keyLabel   = "etcd-rescue-bundle-key-1:"
	hashPrefix = "anon-"
)

// Hashes matches the keyed hashes in a text.
var Hashes = regexp.MustCompile(hashPrefix + `[0-9a-f]{16}`)

// NewKey makes a random key.
func NewKey() (k Key) {
	rand.Read(k[:])
	return k
}

// ParseKey reads what File writes.
func ParseKey(content string) (k Key, err error) {
	digits, labelled := strings.CutPrefix(strings.TrimSpace(content), keyLabel)
	secret, err := hex.DecodeString(digits)
	if !labelled || err != nil || len(secret) != len(k) {
		return k, errors.New("it is not a bundle key, which is one line: " + keyLabel + " and 64 hex digits")
	}
	return Key(secret), nil
}

// File is the content of a key file.
func (k Key) File() string { return keyLabel + hex.EncodeToString(k[:]) + "\n" }

// ID tells keys apart, and says nothing about them.
func (k Key) ID() string { return hex.EncodeToString(k.mac("id", "")) }

// mac is part of the bundle format: bundles of different releases are compared by it.
func (k Key) mac(purpose, data string) []byte {
	h := hmac.New(sha256.New, k[:])
	h.Write([]byte(purpose + "\x00" + data))
	return h.Sum(nil)[:8]
}

// Hash stands in for a name.
func (k Key) Hash(name string) string { return hashPrefix + hex.EncodeToString(k.mac("name", name)) }
