package kube

import (
	"bytes"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
)

// Format is one of the API server's storage encodings.
type Format string

// The encodings. Protobuf is its magic and then Unknown{1 TypeMeta{1 apiVersion, 2 kind}, 2 raw}; field 1 of raw is
// the ObjectMeta.
const (
	Protobuf Format = "protobuf"
	JSON     Format = "json"
	CBOR     Format = "cbor"

	protobufMagic = "k8s\x00"
	cborMagic     = "\xd9\xd9\xf7"
)

func formatOf(plain []byte) Format {
	switch {
	case bytes.HasPrefix(plain, []byte(protobufMagic)):
		return Protobuf
	case bytes.HasPrefix(plain, []byte(cborMagic)):
		return CBOR
	case bytes.HasPrefix(plain, []byte("{")):
		return JSON
	}
	return ""
}

// ErrNotObject is the error for a value that the API server did not write, or whose start is destroyed.
var ErrNotObject error = &decodeError{Problem{Kind: NotObject}}

// Object is a stored object whose type and metadata have been read. Fields decodes the rest.
type Object struct {
	APIVersion, Kind string
	metav1.ObjectMeta
	Format Format
	// Seal is PROVIDER:VERSION:KEY_NAME if the value was encrypted.
	Seal string

	// body is the protobuf message, or JSON for the other two formats.
	body []byte
}

// Open decrypts a value if need be, and reads its type and metadata. An encrypted one that stays closed gives *Locked.
func (r *Keyring) Open(key, stored []byte) (*Object, error) {
	if !IsKey(key) {
		return nil, ErrNotObject
	}
	plain, seal, err := r.unseal(key, stored)
	if err != nil {
		return nil, err
	}
	return decode(plain, seal)
}

func (r *Keyring) unseal(key, stored []byte) (plain []byte, seal string, err error) {
	if bytes.HasPrefix(stored, []byte(encryptedPrefix)) {
		return r.decrypt(key, stored)
	}
	return stored, "", nil
}

func decode(plain []byte, seal string) (_ *Object, err error) {
	o := &Object{Format: formatOf(plain), Seal: seal, body: plain}
	switch o.Format {
	case Protobuf:
		err = o.readProtobuf()
	case CBOR:
		err = o.readCBOR()
	case JSON:
		err = o.readJSON()
	default:
		err = ErrNotObject
	}
	if err == nil && (o.Kind == "" || o.APIVersion == "") {
		err = ErrNotObject
	}
	if err != nil {
		return nil, err
	}
	return o, nil
}

// unwrap takes a protobuf value apart. body is nil if the envelope is broken.
func unwrap(plain []byte) (apiVersion, kind, body []byte) {
	envelope := protoscan.Read(plain[len(protobufMagic):])
	for envelope.Next() {
		switch data := envelope.Bytes(); envelope.Field {
		case 1:
			apiVersion, kind = protoscan.Bytes(data, 1), protoscan.Bytes(data, 2)
		case 2:
			body = data
		}
	}
	if !envelope.OK() {
		return nil, nil, nil
	}
	return apiVersion, kind, body
}

func (o *Object) readProtobuf() error {
	apiVersion, kind, body := unwrap(o.body)
	o.APIVersion, o.Kind, o.body = string(apiVersion), string(kind), body
	if o.body == nil {
		return &decodeError{Problem{Kind: BrokenEnvelope}}
	}
	if err := o.Unmarshal(protoscan.Bytes(o.body, 1)); err != nil {
		return undecodable(BadMetadata, err)
	}
	return nil
}

func (o *Object) readCBOR() (err error) {
	var fields map[string]any
	if err = cbor.Unmarshal(o.body, &fields); err == nil {
		o.body, err = json.Marshal(fields)
	}
	if err != nil {
		return undecodable(BadCBOR, err)
	}
	return o.readJSON()
}

func (o *Object) readJSON() error {
	var start struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	if err := json.Unmarshal(o.body, &start); err != nil {
		return undecodable(BadJSON, err)
	}
	o.APIVersion, o.Kind, o.ObjectMeta = start.APIVersion, start.Kind, start.Metadata
	return nil
}

// Group is the object's API group.
func (o *Object) Group() string { return GroupOf(o.APIVersion) }

// Is reports whether the object is of a built-in kind.
func (o *Object) Is(kind string) bool { return o.Kind == kind && isBuiltIn(o.Group()) }

// AutoRegistered reports whether the object is an APIService that the API server keeps for a group that it serves itself.
func (o *Object) AutoRegistered() bool {
	return o.Is("APIService") && o.Labels["kube-aggregator.kubernetes.io/automanaged"] != ""
}

// Terminating reports whether the object's deletion has begun.
func (o *Object) Terminating() bool { return o.DeletionTimestamp != nil }

// DeletionBegan is when the deletion of a terminating object was asked for. Its timestamp is the end of the grace period.
func (o *Object) DeletionBegan() time.Time {
	began := o.DeletionTimestamp.UTC()
	if o.DeletionGracePeriodSeconds != nil {
		return began.Add(-time.Duration(*o.DeletionGracePeriodSeconds) * time.Second)
	}
	return began
}

// String names the object for people.
func (o *Object) String() string {
	if o.Namespace == "" {
		return o.Kind + " " + o.Name
	}
	return o.Kind + " " + o.Namespace + "/" + o.Name
}

// Stamp is the latest moment that the object records as past. It was written then or later.
func (o *Object) Stamp() time.Time {
	latest := o.CreationTimestamp.Time
	raise := func(t time.Time) {
		if t.After(latest) {
			latest = t
		}
	}
	for _, managed := range o.ManagedFields {
		if managed.Time != nil {
			raise(managed.Time.Time)
		}
	}
	if o.Terminating() {
		raise(o.DeletionBegan())
	}
	if o.Is("Lease") {
		fields, _ := o.Fields() // one that does not decode has no time to give
		renewed, _ := time.Parse(time.RFC3339, fields.Text("spec", "renewTime"))
		raise(renewed)
	}
	return latest.UTC()
}

// SameBody reports whether two objects hold the same bytes apart from their metadata. It serves where Fields is partial.
func (o *Object) SameBody(other *Object) bool {
	return o.Format == other.Format && bytes.Equal(o.afterMetadata(), other.afterMetadata())
}

// afterMetadata relies on the API server's writing the fields of a message in order.
func (o *Object) afterMetadata() []byte {
	if m := protoscan.Read(o.body); o.Format == Protobuf && m.Next() && m.Field == 1 {
		return o.body[len(o.body)-m.Rest():]
	}
	return o.body
}
