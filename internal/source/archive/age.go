package archive

import (
	"bufio"
	"bytes"
	"io"

	"filippo.io/age"
	"filippo.io/age/armor"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

const ageMagic = "age-encryption.org/v1\n"

// Unlock finds the key of one age file from its header. It is asked in place of the identities, which can so stay on
// another machine.
type Unlock func(header []byte) (FileKey, error)

// FileKey opens one age file and no other. Lock or Damage is set instead if there is none.
type FileKey struct {
	Key    []byte
	Lock   Lock
	Damage string
}

// Lock is why an age file stays closed.
type Lock int

// The reasons.
const (
	NoIdentity Lock = iota + 1
	WrongIdentity
	Passphrase
)

// LockedError means that a file is encrypted, and that nothing at hand opens it. It may well be a sound backup.
type LockedError struct {
	Name string
	Lock Lock
}

func (e *LockedError) Error() string { return e.Unwrap().Error() }

// Unwrap gives the error with its advice.
func (e *LockedError) Unwrap() error {
	switch e.Lock {
	case WrongIdentity:
		return errs.New("%s is encrypted with age, and no --age-identity that was given opens it", e.Name).
			Because("It was encrypted to another key, or its header is damaged. Give each identity that may fit with its own --age-identity.")
	case Passphrase:
		return errs.New("%s is encrypted with age, under a passphrase", e.Name).
			Because("This tool asks for no passphrase. Decrypt the file first, with `age -d -o PLAIN FILE`.")
	}
	return errs.New("%s is encrypted with age, and no --age-identity was given", e.Name).
		Because("Give the file that holds its private key with --age-identity FILE.")
}

// maxAgeHeader has room for thousands of recipients.
const maxAgeHeader = 1 << 20

// failedUnlock is a failure to ask for the key, which says nothing of the file.
type failedUnlock struct{ error }

func decryptAge(in Input) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(in.stream(), 256<<10)
	r := io.Reader(buffered)
	if start, _ := buffered.Peek(len(ageMagic)); string(start) != ageMagic { // the header meets the same error
		r = armor.NewReader(r)
	}
	var read bytes.Buffer
	header, err := age.ExtractHeader(io.TeeReader(io.LimitReader(r, maxAgeHeader), &read))
	if err != nil {
		return nil, spoilt("its age header is cut short or damaged")
	}
	unlock := in.Unlock
	if unlock == nil {
		unlock = func(header []byte) (FileKey, error) { return Identities{}.Unlock(header), nil }
	}
	key, err := unlock(header)
	switch {
	case err != nil:
		return nil, failedUnlock{err}
	case key.Lock != 0:
		return nil, &LockedError{in.Name, key.Lock}
	case key.Damage != "":
		return nil, spoilt("its age header is damaged: %s", key.Damage)
	}
	plain, err := age.Decrypt(io.MultiReader(&read, r), age.NewInjectedFileKeyIdentity(key.Key))
	return io.NopCloser(plain), err
}
