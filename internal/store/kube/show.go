package kube

import (
	"errors"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Shown is what may be printed of a stored value.
type Shown struct {
	// Value is the stored bytes, unless they are a Secret's and were not asked for. It is base64 in JSON, as etcdctl has it.
	Value []byte `json:"value,omitempty"`
	// Object is set for a Kubernetes value that decodes.
	Object Fields `json:"object,omitempty"`
	// Encryption is PROVIDER:VERSION:KEY_NAME.
	Encryption string `json:"encryption,omitempty"`
	// Note says what is left out, and why.
	Note string `json:"note,omitempty"`
}

const secretNote = "secret data is hidden; --show-secrets prints it"

// Show decodes a value that was written at a revision, which is 0 if it is not known.
func (r *Keyring) Show(key, stored []byte, revision etcd.Revision, secrets bool) Shown {
	s := Shown{Value: stored}
	o, err := r.Open(key, stored)
	if err == nil {
		s.Encryption, s.Note = o.Seal, o.Partial()
		s.Object, err = o.Fields()
	}
	if locked, ok := errors.AsType[*Locked](err); ok {
		s.Encryption, s.Note = locked.Seal, locked.Error()
		return s
	} else if err != nil && !errors.Is(err, ErrNotObject) {
		s.Note = err.Error()
	}
	if revision != 0 {
		s.Object.Map("metadata").Set("resourceVersion", fmt.Sprint(revision))
	}
	if !secrets && IsSecret(string(key), o) {
		s.Object.HideSecrets()
		s.Value = nil
		if s.Note != "" {
			s.Note += "; "
		}
		s.Note += secretNote
	}
	return s
}

// Text is the value for a terminal, before escaping: an object as `kubectl get -o yaml` has it, or else the bytes.
func (s Shown) Text() (string, error) {
	var note string
	if s.Note != "" {
		note = "# " + s.Note + "\n"
	}
	switch {
	case s.Object != nil:
		s.Object.Map("metadata").Drop("managedFields")
		data, err := s.Object.YAML()
		return note + string(data), err
	case s.Encryption != "":
		return note, nil
	}
	return note + string(s.Value), nil
}
