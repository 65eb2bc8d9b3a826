package kube

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/crypto/nacl/secretbox"
	"sigs.k8s.io/yaml"
)

// An encrypted value is k8s:enc:PROVIDER:VERSION:KEY_NAME: and then what the provider wrote.
const encryptedPrefix = "k8s:enc:"

// Keyring holds the keys of an EncryptionConfiguration. A nil one has none.
type Keyring struct {
	Keys []Key
	// Elsewhere is a prefix whose values another API server encrypts, with a config of its own, or "".
	Elsewhere string
	// Guessed is set for keys that were only found on the same host as a backup, which may be another cluster's.
	Guessed bool
}

// With returns a keyring with the keys of both. Either may be nil.
func (r *Keyring) With(other *Keyring) *Keyring {
	if r == nil || other == nil || r == other {
		return cmp.Or(r, other)
	}
	both := &Keyring{slices.Clone(r.Keys), cmp.Or(r.Elsewhere, other.Elsewhere), r.Guessed && other.Guessed}
	for _, key := range other.Keys {
		if !slices.ContainsFunc(r.Keys, key.equal) {
			both.Keys = append(both.Keys, key)
		}
	}
	return both
}

// Key is one provider's key. A KMS provider has no Secret.
type Key struct {
	Provider, Name string
	Secret         []byte
}

func (k Key) equal(other Key) bool {
	return k.Provider == other.Provider && k.Name == other.Name && bytes.Equal(k.Secret, other.Secret)
}

const kms = "kms"

// ciphers open what follows the prefix. etcdKey is the authenticated data, for a provider that has any.
var ciphers = map[string]struct {
	sizes []int
	open  func(secret, sealed, etcdKey []byte) ([]byte, bool)
}{
	"aescbc":    {[]int{16, 24, 32}, openCBC},
	"aesgcm":    {[]int{16, 24, 32}, openGCM},
	"secretbox": {[]int{32}, openBox},
}

type providerConfig struct {
	Name string `json:"name"`
	Keys []struct {
		Name   string `json:"name"`
		Secret string `json:"secret"`
	} `json:"keys"`
}

// ParseKeyring reads an EncryptionConfiguration, as YAML or JSON. Its errors never quote the file, which holds keys.
func ParseKeyring(data []byte) (*Keyring, error) {
	var config struct {
		Kind      string `json:"kind"`
		Resources []struct {
			Providers []map[string]providerConfig `json:"providers"`
		} `json:"resources"`
	}
	if err := yaml.Unmarshal(data, &config); err != nil {
		if _, rest, found := strings.Cut(err.Error(), "yaml: line "); found {
			line, _, _ := strings.Cut(rest, ":")
			return nil, fmt.Errorf("it is not valid YAML or JSON, at line %s", line)
		}
		return nil, errors.New("it is not laid out as an EncryptionConfiguration")
	}
	if config.Kind != "EncryptionConfiguration" && config.Kind != "EncryptionConfig" { // the second is from before 1.13
		return nil, errors.New("its kind is not EncryptionConfiguration; give the file that kube-apiserver's --encryption-provider-config names")
	}
	ring, providers := &Keyring{}, 0
	for _, resource := range config.Resources {
		for _, entry := range resource.Providers {
			for _, provider := range slices.Sorted(maps.Keys(entry)) {
				if err := ring.add(provider, entry[provider]); err != nil {
					return nil, err
				}
				providers++
			}
		}
	}
	if providers == 0 {
		return nil, errors.New("it lists no providers under resources")
	}
	return ring, nil
}

func (r *Keyring) add(provider string, config providerConfig) error {
	c, known := ciphers[provider]
	switch {
	case provider == "identity":
		return nil
	case provider == kms:
		r.Keys = append(r.Keys, Key{Provider: kms, Name: config.Name})
		return nil
	case !known:
		return fmt.Errorf("the provider %q is none of aescbc, aesgcm, secretbox, kms and identity", provider)
	case len(config.Keys) == 0:
		return fmt.Errorf("its %s provider has no keys", provider)
	}
	for _, key := range config.Keys {
		secret, err := base64.StdEncoding.DecodeString(strings.TrimSpace(key.Secret))
		switch {
		case key.Name == "":
			return fmt.Errorf("one of its %s keys has no name", provider)
		case err != nil:
			return fmt.Errorf("the secret of %s key %q is not base64", provider, key.Name)
		case !slices.Contains(c.sizes, len(secret)):
			return fmt.Errorf("the secret of %s key %q is %d bytes long, and the provider takes %v", provider, key.Name, len(secret), c.sizes)
		}
		r.Keys = append(r.Keys, Key{provider, key.Name, secret})
	}
	return nil
}

// Lock says why an encrypted value stays closed.
type Lock string

// The reasons.
const (
	NoConfig   Lock = "give --encryption-config FILE to read it"
	MissingKey Lock = "the encryption config has no key of that name"
	WrongKey   Lock = "the key of that name in the encryption config does not open it"
	WrongGuess Lock = "the encryption config of its host does not open it; give --encryption-config FILE to read it"
	NeedsKMS   Lock = "only the KMS plugin can unwrap its key, so it is unreadable offline"
)

// Locked is the error for a value that could not be decrypted.
type Locked struct {
	// Seal is PROVIDER:VERSION:KEY_NAME.
	Seal string
	Why  Lock
	// Unlisted is set when there is a config, and it lacks the provider or the key.
	Unlisted bool
}

func (l *Locked) Error() string { return "encrypted with " + l.Seal + "; " + string(l.Why) }

// decrypt returns the plain text and the seal. Key names need not be unique, so it tries each key that has the name.
func (r *Keyring) decrypt(etcdKey, stored []byte) (plain []byte, seal string, err error) {
	parts := bytes.SplitN(stored[len(encryptedPrefix):], []byte(":"), 4)
	if len(parts) < 4 || len(parts[0])+len(parts[1])+len(parts[2]) > 300 {
		return nil, "", &decodeError{Problem{Kind: PrefixCut}}
	}
	provider := string(parts[0])
	locked := &Locked{Seal: string(bytes.Join(parts[:3], []byte(":"))), Why: NoConfig}
	if r != nil && (r.Elsewhere == "" || !bytes.HasPrefix(etcdKey, []byte(r.Elsewhere))) {
		locked.Why, locked.Unlisted = MissingKey, true
		for _, key := range r.Keys {
			sealed, named := bytes.CutPrefix(stored, fmt.Appendf(nil, "%s%s:%s:%s:", encryptedPrefix, key.Provider, parts[1], key.Name))
			if !named {
				continue
			}
			locked.Why, locked.Unlisted = WrongKey, false
			if provider == kms {
				break
			}
			if plain, ok := ciphers[provider].open(key.Secret, sealed, etcdKey); ok {
				return plain, locked.Seal, nil
			}
		}
		if r.Guessed {
			locked.Why = WrongGuess
		}
	}
	if provider == kms {
		locked.Why = NeedsKMS
	}
	return nil, locked.Seal, locked
}

func openCBC(secret, sealed, _ []byte) ([]byte, bool) {
	block, err := aes.NewCipher(secret)
	if err != nil || len(sealed) < 2*aes.BlockSize || len(sealed)%aes.BlockSize != 0 {
		return nil, false
	}
	plain := make([]byte, len(sealed)-aes.BlockSize)
	cipher.NewCBCDecrypter(block, sealed[:aes.BlockSize]).CryptBlocks(plain, sealed[aes.BlockSize:])
	pad := plain[len(plain)-1]
	if pad == 0 || pad > aes.BlockSize {
		return nil, false
	}
	// CBC is not authenticated, and one wrong key in 256 passes the padding check.
	plain, padded := bytes.CutSuffix(plain, bytes.Repeat([]byte{pad}, int(pad)))
	return plain, padded && looksLikeObject(plain)
}

// looksLikeObject asks more of JSON than its one byte of magic, which random bytes would often have.
func looksLikeObject(plain []byte) bool {
	if format := formatOf(plain); format != JSON {
		return format != ""
	}
	return bytes.HasPrefix(plain, []byte(`{"`)) && bytes.HasSuffix(bytes.TrimSpace(plain), []byte("}"))
}

func openGCM(secret, sealed, etcdKey []byte) ([]byte, bool) {
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, false
	}
	gcm, err := cipher.NewGCM(block)
	if err != nil || len(sealed) < gcm.NonceSize() {
		return nil, false
	}
	plain, err := gcm.Open(nil, sealed[:gcm.NonceSize()], sealed[gcm.NonceSize():], etcdKey)
	return plain, err == nil
}

func openBox(secret, sealed, _ []byte) ([]byte, bool) {
	const nonceSize = 24
	if len(sealed) < nonceSize {
		return nil, false
	}
	return secretbox.Open(nil, sealed[nonceSize:], (*[nonceSize]byte)(sealed), (*[32]byte)(secret))
}
