// Package redact makes copies of Facts, flags and logs that are safe to send. It works by allow-list: text stays only if
// this package knows what it is, and all other text is hashed under the operator's key, or dropped.
package redact

import (
	"encoding/binary"
	"math"
	"math/bits"
	"reflect"
	"strconv"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Scope widens or narrows what is kept.
type Scope struct {
	// KeyNames keeps the names of keys and of Kubernetes objects.
	KeyNames bool `json:"key_names"`
	// HideAddresses hashes host names, addresses, member names and paths.
	HideAddresses bool `json:"hide_addresses"`
}

// withheld takes the place of text that is dropped.
const withheld = "[withheld]"

// Redactor redacts the parts of one bundle alike.
type Redactor struct {
	scope Scope
	key   Key
	// Originals maps each hash that was handed out to what it stands for.
	Originals map[string]string

	sources, vouched, customTypes map[string]bool
}

// New makes a Redactor.
func New(key Key, scope Scope) *Redactor {
	return &Redactor{
		scope: scope, key: key, Originals: map[string]string{},
		sources: map[string]bool{}, vouched: map[string]bool{}, customTypes: map[string]bool{},
	}
}

// AddSource makes a source's name known, so that it stays readable in sentences.
func (r *Redactor) AddSource(name string) { r.sources[name] = true }

// Vouch marks the names and URLs of members as coming from a checksummed record or from the node's configuration.
// A db has no checksums, so one that only a db holds may be stray bytes of some value.
func (r *Redactor) Vouch(members ...etcd.Member) {
	for _, m := range members {
		r.vouched[m.Name] = true
		for _, urls := range [][]string{m.PeerURLs, m.ClientURLs} {
			for _, u := range urls {
				r.vouched[u] = true
			}
		}
	}
}

// AddCustomType makes known a custom resource, as PLURAL.GROUP, for which a store holds a definition.
func (r *Redactor) AddCustomType(name string) { r.customTypes[name] = true }

func (r *Redactor) hash(s string) string {
	if s == "" {
		return ""
	}
	h := r.key.Hash(s)
	r.Originals[h] = s
	return h
}

// checksum keys a checksum. Equal ones stay equal, while a bare CRC would confirm a guess at a short value.
func (r *Redactor) checksum(sum uint64) uint64 {
	return binary.BigEndian.Uint64(r.key.mac("checksum", strconv.FormatUint(sum, 16)))
}

// implausible is past any real index, revision, size or count. A number that large is most likely eight stray bytes.
const implausible = 1 << 48

// magnitude keeps a number's four leading bits, which is enough to hold it against etcd's limits.
func magnitude(n uint64) uint64 {
	drop := max(bits.Len64(n)-4, 0)
	return n >> drop << drop
}

func plausible(n uint64) uint64 {
	if n >= implausible && n != math.MaxInt64 { // that one is mvcc.End
		return magnitude(n)
	}
	return n
}

// Copy returns what may be sent of a value. It starts from nothing, and takes over only what is classified.
func Copy[T any](r *Redactor, value T) (safe T) {
	r.copy(reflect.ValueOf(&safe).Elem(), reflect.ValueOf(&value).Elem(), nil)
	return safe
}

// copy fills to from from. c is the class of the field that holds them, or nil.
func (r *Redactor) copy(to, from reflect.Value, c class) {
	switch value := from.Interface().(type) {
	case bool, etcd.ID, wal.Op:
		to.Set(from)
	case time.Time:
		if year := value.UTC().Year(); year >= 0 && year <= 9999 { // JSON has no others
			to.Set(reflect.ValueOf(value.UTC()))
		}
	case mvcc.Digest:
		to.SetUint(r.checksum(uint64(value)))
	case uint32:
		to.SetUint(r.checksum(uint64(value)) >> 32)
	case []byte:
	case distro.Flags:
		to.Set(reflect.ValueOf(r.flags(value)))
	default:
		r.copyByKind(to, from, c)
	}
}

func (r *Redactor) copyByKind(to, from reflect.Value, c class) {
	switch kind := from.Kind(); {
	case kind == reflect.String && c != nil && from.Len() > 0:
		to.SetString(c(r, from.String()))
	case kind == reflect.Bool:
		to.Set(from)
	case from.CanInt() && from.Int() < 0:
		to.SetInt(-int64(plausible(uint64(-from.Int()))))
	case from.CanInt():
		to.SetInt(int64(plausible(uint64(from.Int()))))
	case from.CanUint() && kind != reflect.Uint8:
		to.SetUint(plausible(from.Uint()))
	case kind == reflect.Pointer && !from.IsNil():
		to.Set(reflect.New(from.Type().Elem()))
		r.copy(to.Elem(), from.Elem(), c)
	case kind == reflect.Slice && !from.IsNil(), kind == reflect.Array:
		if kind == reflect.Slice {
			to.Set(reflect.MakeSlice(from.Type(), from.Len(), from.Len()))
		}
		for i := range from.Len() {
			r.copy(to.Index(i), from.Index(i), c)
		}
	case kind == reflect.Map && c != nil && !from.IsNil():
		to.Set(reflect.MakeMap(from.Type()))
		for key, value := range from.Seq2() {
			safeKey, safeValue := reflect.New(key.Type()).Elem(), reflect.New(value.Type()).Elem()
			r.copy(safeKey, key, c)
			r.copy(safeValue, value, nil)
			to.SetMapIndex(safeKey, safeValue)
		}
	case kind == reflect.Struct:
		for field := range from.Type().Fields() {
			name, to, from := fieldName(from.Type(), field), to.FieldByIndex(field.Index), from.FieldByIndex(field.Index)
			switch sum, classified := isChecksum[name]; {
			case !stored(field):
			case isID[name]:
				to.Set(from)
			case classified && !sum:
				to.SetUint(pageNumber(from.Uint()))
			default:
				r.copy(to, from, classes[name])
			}
		}
		blur(to.Addr().Interface())
	}
}

func stored(field reflect.StructField) bool {
	return field.IsExported() && field.Tag.Get("json") != "-"
}

func fieldName(owner reflect.Type, field reflect.StructField) string {
	return owner.String() + "." + field.Name
}
