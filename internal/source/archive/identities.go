package archive

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"filippo.io/age/armor"
	"golang.org/x/crypto/ssh"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

// Identities are the private keys that open age files. The zero value has none.
type Identities struct{ all []age.Identity }

// Add takes in the text of an identity file: age's own keys, one a line, or an SSH private key. Its errors never quote the
// text.
func (ids *Identities) Add(text string) error {
	text = strings.TrimSpace(text)
	switch {
	case strings.HasPrefix(text, ageMagic), strings.HasPrefix(text, armor.Header):
		return errors.New("it is itself encrypted with age; give it as <(age -d FILE)")
	case strings.HasPrefix(text, "-----BEGIN"):
		return ids.addSSH(text)
	}
	before := len(ids.all)
	for n, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		parsed, err := age.ParseIdentities(strings.NewReader(line))
		switch {
		case err == nil:
			ids.all = append(ids.all, parsed...)
		case strings.HasPrefix(line, "age1"), strings.HasPrefix(line, "ssh-"):
			return errors.New("it holds a public key, which only encrypts; give the private key that belongs to it")
		case strings.HasPrefix(line, "AGE-PLUGIN-"):
			return errors.New("its key needs an age plugin, which this tool does not run; decrypt the backup first, with age -d")
		default:
			return errors.New(cmp.Or(textfile.LikelyMistake(text), fmt.Sprintf("line %d is not a whole AGE-SECRET-KEY-1… key", n+1)))
		}
	}
	if len(ids.all) == before {
		return errors.New(cmp.Or(textfile.LikelyMistake(text), "it holds only comments"))
	}
	return nil
}

func (ids *Identities) addSSH(text string) error {
	identity, err := agessh.ParseIdentity([]byte(text))
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return errors.New("it is an SSH key with a passphrase; decrypt the backup first, with age -d -i KEY")
	} else if err != nil {
		return errors.New(cmp.Or(textfile.LikelyMistake(text), "it is not a whole Ed25519 or RSA private key, the only SSH keys that age takes"))
	}
	ids.all = append(ids.all, identity)
	return nil
}

// Unlock finds the key of the file with this header.
func (ids Identities) Unlock(header []byte) FileKey {
	key, err := age.DecryptHeader(header, append(slices.Clip(ids.all), noIdentity{})...)
	none, locked := errors.AsType[*age.NoIdentityMatchError](err)
	switch {
	case err == nil:
		return FileKey{Key: key}
	case !locked:
		return FileKey{Damage: err.Error()}
	case slices.Contains(none.StanzaTypes, "scrypt"):
		return FileKey{Lock: Passphrase}
	case len(ids.all) == 0:
		return FileKey{Lock: NoIdentity}
	}
	return FileKey{Lock: WrongIdentity}
}

// noIdentity opens nothing. With it, age says what kinds of recipient a file has even if no identity was given.
type noIdentity struct{}

func (noIdentity) Unwrap([]*age.Stanza) ([]byte, error) { return nil, age.ErrIncorrectIdentity }
